from dataclasses import replace

from orchestrator.action.observations import digest_of
from orchestrator.sandbox.files import Files
from orchestrator.store.tree import FOLDER, Entry, Kind
from workers.reads_reporter import ReadsReporter
from workers.tree import Tree


def test_what_is_remembered_of_a_view_is_what_a_new_look_gives(tmp_path):
    entries, reporter, seen = {"src": FOLDER, "src/a.c": Entry(Kind.FILE, "1")}, ReadsReporter(), set()
    tree, system = Tree(tmp_path / "view", entries, {}), tmp_path / "system.h"

    def look(tree):
        depfile = ["/orch/src/a.c", "/orch/src/late.h", str(system)]
        ours, fresh = (
            each.look_at(Files("/orch", tree.folder, entries, {}), tree, depfile)
            for each in (reporter, ReadsReporter())
        )
        assert (digest_of(ours.contents), ours.outside) == (digest_of(fresh.contents), [str(system)])
        seen.add(digest_of(ours.contents))

    system.write_text("one")
    look(tree)
    system.write_text("other")
    look(tree)
    entries["src/late.h"] = Entry(Kind.FILE, "2")
    look(tree)
    entries["src/a.c"] = Entry(Kind.FILE, "3")
    look(replace(tree, edition=1))
    entries["src/a.c"] = Entry(Kind.FILE, "4")
    look(replace(tree, folder=tmp_path / "another", edition=1))
    assert len(seen) == 5
