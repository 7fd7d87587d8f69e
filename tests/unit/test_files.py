"""The answers for many paths at once equal those for each alone."""

import itertools
import os

import pytest

from orchestrator.sandbox.files import Files
from orchestrator.store.digests import digest_bytes
from orchestrator.store.tree import FOLDER, Entry, Kind

_NAMES = [
    "a.h",
    "sub/a.h",
    "sub/../a.h",
    "./a.h",
    "/a.h",
    "../host/a.h",
    "link.h",
    "way/a.h",
    "sub",
    "none.h",
]


@pytest.fixture(params=["indexed", "on disk"])
def files(tmp_path, request):
    entries = {}
    for top in ("tree/src", "host", "shipped"):
        (tmp_path / top / "sub").mkdir(parents=True)
        for name in ("a.h", "sub/a.h"):
            (tmp_path / top / name).write_text(top + name)
            entries.setdefault(f"src/{name}", Entry(Kind.FILE, digest_bytes((top + name).encode())))
        for name, target in (("link.h", f"{tmp_path}/host/a.h"), ("way", "sub")):
            os.symlink(target, tmp_path / top / name)
            entries[f"src/{name}"] = Entry(Kind.SYMLINK, target)
    entries |= {"src": FOLDER, "src/sub": FOLDER}
    mounted = {f"{tmp_path}/absent/sub": tmp_path / "shipped", "/orch/toolchain": tmp_path / "shipped"}
    return Files("/orch", tmp_path / "tree", entries if request.param == "indexed" else None, mounted)


def test_many_paths_get_the_answers_of_each(files, tmp_path):
    folders = ["/orch/src", "/orch/toolchain", *(f"{tmp_path}/{name}" for name in ("host", "absent", "none"))]
    paths = [f"{folder}/{name}" for folder, name in itertools.product(folders, _NAMES)]
    found = files.files_in(folders, _NAMES)
    assert f"{tmp_path}/absent/sub/a.h" in found
    assert found == [path for path in paths if files.digest(path)]
    assert files.digests(paths) == list(map(files.digest, paths))
    assert files.places(paths) == list(map(files.locate, paths))


def test_a_listing_is_forgotten_with_the_rest(files, tmp_path):
    assert files.files_in([f"{tmp_path}/host"], ["new.h"]) == []
    (tmp_path / "host/new.h").write_text("new")
    files.forget_outside()
    assert files.files_in([f"{tmp_path}/host"], ["new.h"]) == [f"{tmp_path}/host/new.h"]
