import os
import shutil
import subprocess
import time

import pytest

from orchestrator.checkout import hashing, listing
from orchestrator.checkout.snapshot import snapshot
from orchestrator.errors import UsageError
from orchestrator.store.digests import digest_bytes, digest_file
from orchestrator.store.tree import FOLDER, Entry, Kind, Tree


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    folder = tmp_path / "my $project #é"
    folder.mkdir()
    return folder


def tree_of(snapshot):
    return Tree.decode(snapshot.encoded)


@pytest.fixture
def take(root, tmp_path):
    def take(folder=root, include=(), exclude=(), skip=()):
        result = snapshot(folder, include=include, exclude=exclude, skip=skip, cache=tmp_path / "cache")
        files = {path: entry.content for path, entry in tree_of(result).entries.items() if entry.is_file}
        assert {files[path]: path for path in result.contents().values()} == result.contents()
        assert result.contents().keys() == set(files.values())
        return result

    return take


@pytest.fixture
def hashed(monkeypatch):
    """The names of the files that get read. Every file counts as old enough to cache."""
    names = []
    monkeypatch.setattr(hashing, "SETTLED_NS", -(10**9))
    monkeypatch.setattr(hashing, "digest_file", lambda p: names.append(os.path.basename(p)) or digest_file(p))
    return names


def git(folder, *arguments):
    identity = ["-c", "user.name=T", "-c", "user.email=t@example.org", "-c", "protocol.file.allow=always"]
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True)


def write(folder, *names, text="x"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).mkdir() if name.endswith("/") else (folder / name).write_text(text)


def repository(folder, *names, ignore=""):
    write(folder, *names)
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "first")
    if ignore:
        write(folder, ".git/info/exclude", text=ignore)


def paths(result):
    return set(tree_of(result).entries)


def test_edits_and_untracked_files_are_sent_but_not_what_git_ignores(root, take):
    repository(root, "a.c", "gone.c", "out/tracked.o", ignore="*.o\nout/\n")
    write(root, "a.c", text="edited")
    write(root, "new/b.c", "new/b.o", "out/c.c", "objects/d.o")
    (root / "gone.c").unlink()
    result = take()
    assert paths(result) == {"a.c", "new", "new/b.c", "out", "out/tracked.o"}
    assert tree_of(result).entries["a.c"] == Entry(Kind.FILE, digest_bytes(b"edited"), 6)
    assert result.repositories == ("",)


def test_include_overrides_git_and_exclude_overrides_both(root, take):
    repository(root, "a.c", "docs/a.md", "docs/keep.md", ignore="vendor/\n*.a\n")
    write(root, "vendor/lib/x.so", "vendor/lib/x.pdb", "vendor/other/y.so", "deep/z.a")
    result = take(include=["vendor/lib/**", "*.a"], exclude=["docs/**", "!docs/keep.md", "*.pdb"])
    files = {path for path, entry in tree_of(result).entries.items() if entry.is_file}
    assert files == {"a.c", "docs/keep.md", "vendor/lib/x.so", "deep/z.a"}
    assert paths(take(exclude=["docs"])) == {"a.c"}


def test_each_nested_repository_has_its_own_rules(root, take, tmp_path):
    repository(tmp_path / "library", "l.c")
    repository(root, "a.c")
    for name in ("third/used", "third/unused"):
        git(root, "submodule", "add", tmp_path / "library", name)
    git(root, "commit", "-m", "submodules")
    git(root, "submodule", "deinit", "third/unused")
    write(root, ".git/info/exclude", text="*.o\nthird/\nignored/\n")
    repository(root / "nested", "n.c", ignore="*.tmp")
    repository(root / "ignored", "i.c")
    write(root, "third/used/kept.o", "nested/kept.o", "nested/n.tmp")
    result = take()
    assert result.repositories == ("", "nested", "third/used")
    assert paths(result) == {
        *("a.c", ".gitmodules", "nested", "nested/n.c", "nested/kept.o"),
        *("third", "third/unused", "third/used", "third/used/l.c", "third/used/kept.o"),
    }


@pytest.mark.parametrize("place", ["no git", "ignored", "untracked", "dangling .git"])
def test_gitignore_means_nothing_outside_git(root, take, place):
    if place in ("ignored", "untracked"):
        repository(root, "other", ignore="p/" if place == "ignored" else "")
    if place == "dangling .git":
        write(root, "p/.git", text="gitdir: ../nowhere\n")
    write(root, "p/.gitignore", "p/a.o", text="*.o\n")
    result = take(root / "p")
    assert (paths(result), result.repositories) == ({".gitignore", "a.o"}, ())


def test_a_subfolder_follows_the_rules_of_its_repository(root, take):
    repository(root, "p/a.c", "other.c", ignore="*.o\n/p/out\n")
    write(root, "p/a.o", "p/out/", "p/empty/")
    result = take(root / "p")
    assert (paths(result), result.repositories) == ({"a.c", "empty"}, ("",))


@pytest.mark.parametrize("with_git", [False, True])
def test_what_builds_leave_behind_does_not_change_the_tree(root, take, with_git):
    repository(root, "src/a.c") if with_git else write(root, "src/a.c")
    skip = [root / "dist/cpu", root / "state", root.parent, root]
    before = tree_of(take(skip=skip))
    write(root, "dist/")
    assert tree_of(take(skip=skip)) == before
    write(root, "dist/cpu/a.whl", "dist/gpu/.orch-artifacts.json", "dist/gpu/a.whl", "state/db")
    write(root, "build/debug/CMakeCache.txt", "build/debug/a.o", ".venv/pyvenv.cfg", "env/conda-meta/history")
    write(root, "src/__pycache__/a.pyc", "CMakeCache.txt", "CMakeFiles/a.o", "src/CMakeFiles/a.o")
    repository(root / "build/debug/_deps/fetched", "f.c")
    assert tree_of(take(skip=skip)) == before
    assert paths(take(skip=skip)) == {"src", "src/a.c"}


def test_a_build_folder_gives_up_what_is_tracked_or_included(root, take):
    repository(root, "build/script.sh")
    write(root, "build/CMakeCache.txt", "build/a.o", "build/gen/a.h")
    assert paths(take(include=["build/gen"])) == {"build", "build/script.sh", "build/gen", "build/gen/a.h"}


@pytest.mark.parametrize("with_git", [False, True])
def test_odd_names_empty_folders_and_executables_are_sent_and_pipes_are_not(root, take, with_git):
    repository(root, "run") if with_git else write(root, "run")
    names = ["a b", "$x#", "'q\"", "é漢", "line\nbreak", "-rf", "*"]
    write(root, *names, ":(magic)/deep/empty/")
    (root / "run").chmod(0o755)
    os.mkfifo(root / "pipe")
    result = take()
    assert paths(result) == {*names, "run", ":(magic)", ":(magic)/deep", ":(magic)/deep/empty"}
    assert tree_of(result).entries["run"].kind is Kind.EXECUTABLE
    assert tree_of(result).entries[":(magic)/deep/empty"] == FOLDER


def test_symlinks_mean_the_same_wherever_the_tree_lies(root, take, tmp_path):
    write(root, "d/a.c")
    write(tmp_path, "sdk/include/s.h")
    links = {
        "d/plain": ("../d/a.c", "../d/a.c"),
        "d/absolute": (root / "d/a.c", "a.c"),
        "round-trip": (f"../{root.name}/d", "d"),
        "out": ("../sdk/include", f"{tmp_path}/sdk/include"),
        "through": ("out/..", f"{tmp_path}/sdk"),
        "dangling": (tmp_path / "nothing", f"{tmp_path}/nothing"),
        "loop": ("loop", "loop"),
    }
    for name, (target, _) in links.items():
        (root / name).symlink_to(target)
    result = take()
    assert {name: tree_of(result).entries[name].content for name in links} == {
        n: t[1] for n, t in links.items()
    }
    assert result.outside == (f"{tmp_path}/sdk", f"{tmp_path}/sdk/include")


def test_a_name_that_is_not_utf8_is_named_and_can_be_excluded(root, take):
    write(root, "data/bad\udcff")
    with pytest.raises(UsageError, match=r"(?s)data/bad\\xff.*exclude"):
        take()
    assert paths(take(exclude=["data/bad*"])) == set()


def test_an_unreadable_file_is_named(root, take, monkeypatch):
    def fake_denied_read(path):  # permissions do not stop root
        raise PermissionError(13, "Permission denied")

    write(root, "secret")
    monkeypatch.setattr(hashing, "digest_file", fake_denied_read)
    with pytest.raises(UsageError, match=r"(?s)'secret': Permission denied.*exclude"):
        take()


def test_too_many_entries_are_refused(root, take, monkeypatch):
    monkeypatch.setattr(listing, "MAX_ENTRIES", 2)
    write(root, "data/a", "data/b")
    with pytest.raises(UsageError, match=r"(?s)more than 2.*data/.*exclude"):
        take()


def test_a_bad_pattern_is_a_usage_error(take):
    with pytest.raises(UsageError, match="`exclude` has a bad pattern"):
        take(exclude=["a\\"])


def test_times_travel_with_the_tree_and_stay_out_of_its_own_digest(root, take):
    write(root, "a", "b")
    before = tree_of(take())
    os.utime(root / "a", ns=(0, 10**18 + 1))
    after = tree_of(take())
    assert (after.times, after.digest) == ({**before.times, "a": 10**18 + 1}, before.digest)


def test_an_unchanged_tree_is_not_read_and_its_cache_is_not_written(root, take, hashed, tmp_path):
    write(root, "a")
    first = tree_of(take())
    inode = (tmp_path / "cache").stat().st_ino
    assert (tree_of(take()), hashed, (tmp_path / "cache").stat().st_ino) == (first, ["a"], inode)


def test_an_edit_that_keeps_size_and_mtime_is_seen(root, take, hashed):
    write(root, "a", text="old")
    before = (root / "a").stat()
    take()
    while (root / "a").stat().st_ctime_ns == before.st_ctime_ns:
        write(root, "a", text="new")
        os.utime(root / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert tree_of(take()).entries["a"].content == digest_bytes(b"new")


@pytest.mark.parametrize("many", [1, hashing.MANY_FILES], ids=["in another process", "in this one"])
def test_the_remembered_digest_of_a_tree_follows_every_kind_of_change(
    root, hashed, tmp_path, monkeypatch, many
):
    monkeypatch.setattr(hashing, "MANY_FILES", many)

    def look():
        return snapshot(root, include=(), exclude=(), skip=(), cache=tmp_path / "cache")

    write(root, "a", "b")
    seen = set()
    for change in (
        lambda: write(root, "a", text="longer"),
        lambda: (root / "a").chmod(0o755),
        lambda: (root / "b").rename(root / "c"),
        lambda: (root / "empty").mkdir(),
        lambda: (root / "link").symlink_to("a"),
        lambda: (root / "link").unlink() or (root / "link").symlink_to("c"),
        lambda: (root / "c").unlink(),
        lambda: write(root, "new"),
    ):
        time.sleep(0.02)  # a tick of the file system's clock
        change()
        first, again = look(), look()
        assert first.digest() == again.digest() == digest_bytes(look().encoded) not in seen
        assert "encoded" not in vars(again)
        seen.add(first.digest())


def test_the_stamps_of_an_unchanged_list_come_from_the_other_process(root, hashed, take, monkeypatch):
    monkeypatch.setattr(hashing, "MANY_FILES", 1)
    write(root, "a", "é")
    first = take().digest()
    monkeypatch.delattr(hashing.stamps, "take")
    assert take().digest() == first


def test_an_edit_beside_a_vanished_file_reads_only_the_edit(root, hashed, take, tmp_path):
    write(root, "a", "b", 'c"', "d")
    take()
    time.sleep(0.02)  # a tick of the file system's clock
    write(root, "a", text="y")
    found = snapshot(root, include=(), exclude=(), skip=(), cache=tmp_path / "cache")
    (root / "d").unlink()
    hashed.clear()
    contents = {path: entry.content for path, entry in Tree.decode(found.encoded).entries.items()}
    assert contents == {"a": digest_bytes(b"y"), "b": digest_bytes(b"x"), 'c"': digest_bytes(b"x")}
    assert hashed == ["a"]


def test_a_fresh_file_is_not_cached(root, take, hashed, monkeypatch):
    monkeypatch.setattr(hashing, "SETTLED_NS", 3600 * 10**9)
    write(root, "a")
    take(), take()
    assert hashed == ["a", "a"]


def test_a_corrupt_cache_is_ignored(root, take, hashed, tmp_path):
    write(root, "a")
    first = tree_of(take())
    good = (tmp_path / "cache").read_bytes()
    for bad in (b"", good[:-5], good.replace(digest_bytes(b"x").encode(), b"0" * 64)):
        (tmp_path / "cache").write_bytes(bad)
        assert tree_of(take()) == first


@pytest.mark.parametrize("edits", [2, hashing.ATTEMPTS])
def test_a_file_edited_while_it_is_read_gives_one_version_or_an_error(root, take, monkeypatch, edits):
    texts = ["y" * size for size in range(2, 2 + edits)]

    def read_then_edit(path):
        digest = digest_file(path)
        if texts:
            write(root, "a", text=texts.pop())
        return digest

    write(root, "a")
    monkeypatch.setattr(hashing, "digest_file", read_then_edit)
    if edits < hashing.ATTEMPTS:
        assert tree_of(take()).entries["a"] == Entry(Kind.FILE, digest_bytes(b"yy"), 2)
    else:
        with pytest.raises(UsageError, match="'a' keeps changing"):
            take()


def test_a_copy_of_the_checkout_has_the_same_tree(root, take, tmp_path):
    repository(root, "a.c", "d/b.c")
    shutil.copytree(root, tmp_path / "copy", ignore=shutil.ignore_patterns(".git"))
    assert take(tmp_path / "copy").encoded == take().encoded


def test_the_git_variables_of_a_hook_are_ignored(root, take, tmp_path, monkeypatch):
    repository(tmp_path / "other", "b.c")
    repository(root, "a.o", ignore="*.o")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "other/.git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / "other/.git/index"))
    assert paths(take()) == {"a.o"}
