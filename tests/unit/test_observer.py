"""A compile's observations, against the real preprocessor, over random trees and random edits."""

import asyncio
import random
import subprocess

import pytest

from orchestrator.action.observations import Search
from orchestrator.compilers.depfile import parse_depfile
from orchestrator.compilers.lexical import Scanner
from orchestrator.sandbox.files import Files
from orchestrator.store.blobs import BlobStore
from orchestrator.store.read_sets import ReadSet
from orchestrator.store.tree import Entry, Kind
from orchestrator.workspace.observer import Observer
from orchestrator.workspace.workspace import Workspace
from workers.system_headers import SystemHeaders

FOLDERS = ["src", "src/a", "src/b", "src/a/sub", "src/b/sub", "src/c", "src/c/sub", "src/unsearched"]
NAMES = ["x.h", "y.h", "z.h", "w.h"]


class Tree:
    def __init__(self, folder, seed):
        self.random = random.Random(seed)
        self.workspace = Workspace(folder / "workspace", BlobStore(folder / "blobs"))
        self.root, self.outside = str(self.workspace.root), folder / "outside"
        (self.outside / "sub").mkdir(parents=True)
        inside = [f"{self.root}/src/{name}" for name in ("a", "unsearched/../b", "c")]
        self.search = Search((*inside, str(self.outside)), f"{self.root}/build", f"{self.root}/src/main.c")
        for name in FOLDERS:
            self.workspace.make_folder(name, "")
        for name in NAMES:
            for below in ("", "sub/"):
                (self.outside / f"{below}{name}").write_text(f"outside {below}{name}\n")
        self.write("src/main.c", "".join(self.line(NAMES) for _ in range(4)))

    def line(self, names):
        name = self.random.choice(["", "sub/"]) + self.random.choice(names)
        forms = [
            f'#include "{name}"',
            f"#include <{name}>",
            f"#if 0\n#include <{name}>\n#endif",
            f'#undef NAME\n#define NAME "{name}"\n#include NAME',
            f'#if __has_include("maybe/{name}")\nfound\n#endif',
        ]
        return self.random.choices(forms, [4, 4, 1, 1, 1])[0] + "\n"

    def write(self, path, text, second=1):
        entry = Entry(Kind.FILE, self.workspace.blobs.put(text.encode()), len(text))
        self.workspace.write(path, entry, "", second * 10**9)

    def edit(self):
        chance, entries = self.random.random(), self.workspace.index.entries
        name = self.random.choice(NAMES)
        (below,) = self.random.choices(["", "maybe/", "maybe/sub/"], [8, 1, 1])
        path = f"{self.random.choice(FOLDERS)}/{below}{name}"
        headers = sorted(each for each, entry in entries.items() if entry.is_file and each.endswith(".h"))
        later = NAMES[NAMES.index(name) + 1 :]  # so that includes form no cycle
        if chance < 0.2 and headers:
            self.workspace.delete(self.random.choice(headers), "")
        elif chance < 0.5:  # `#pragma once` takes two of these for one if they have the same second.
            self.write(path, "#pragma once\ntwin\n", self.random.randint(1, 2))
        elif chance < 0.57 and (alike := [each for each in headers if each.endswith(name) and each != path]):
            self.workspace.write(path, Entry(Kind.SYMLINK, f"{self.root}/{self.random.choice(alike)}"), "")
        elif chance < 0.62:
            (self.outside / name).write_text(f"outside {chance}\n")
        else:
            self.write(path, f"text {chance}\n" + (self.line(later) if later else ""))

    def files(self):
        return Files(self.root, self.workspace.root, self.workspace.index.entries, {})

    def preprocess(self):
        depfile = self.outside.with_name("d")
        argv = [
            "gcc",
            "-E",
            "-P",
            "-nostdinc",
            "-MD",
            "-MF",
            depfile,
            *(f"-I{each}" for each in self.search.folders),
        ]
        done = subprocess.run([*argv, self.search.source], capture_output=True)
        return done.stdout, None if done.returncode else ReadSet.of(parse_depfile(depfile.read_text()))

    def digest(self, reads, observer=None):
        observer, files = observer or self.workspace.observer, self.files()
        asyncio.run(observer.prepare(files, reads, self.search))
        return observer.observe(files, reads, self.search, keep=True).digest


@pytest.mark.parametrize("seed", range(6))
def test_equal_observations_mean_equal_text_whatever_the_observer_remembers(tmp_path, seed):
    tree, results, hits = Tree(tmp_path, seed), [], 0
    for _ in range(60):
        tree.edit()
        text, reads = tree.preprocess()
        for old_reads, old_digest, old_text in results[-3:]:
            digest = tree.digest(old_reads)
            assert digest == tree.digest(old_reads, Observer(tree.workspace.index, Scanner()))
            assert digest != old_digest or (text, bool(reads)) == (old_text, True)
            hits += digest == old_digest
        if reads:
            results.append((reads, tree.digest(reads), text))
            files, folders = tree.files(), tree.search.folders[-1:]
            contents = tree.workspace.observer.contents(files, reads)
            theirs = SystemHeaders(Scanner()).of(files, contents, folders)
            assert tree.workspace.observer.system_headers(files, reads, folders) == set(theirs)
    assert hits > 20


def test_a_copy_that_no_search_reaches_changes_nothing(tmp_path):
    """As when a build installs all its headers."""
    tree = Tree(tmp_path, 0)
    tree.write("src/main.c", "#include <x.h>\n#if 0\n#include <y.h>\n#endif\n")
    tree.write("src/a/x.h", "#pragma once\nint x;\n")
    _, reads = tree.preprocess()
    before = tree.digest(reads)
    tree.write("src/unsearched/x.h", "#pragma once\nint x;\n")
    tree.write("src/a/y.h", "int y;\n")
    assert tree.digest(reads) == before
