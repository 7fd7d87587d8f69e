"""Random staged trees. A package holds what the tree does, or an error names what it cannot."""

import os
import random
import stat
import tarfile
import zipfile
from pathlib import Path

import pytest

from orchestrator.errors import OrchError
from orchestrator.package import archive, links, wheel
from orchestrator.store.blobs import BlobStore
from orchestrator.store.folders import walk
from orchestrator.store.tree import Entry, Kind
from tests.support.extension import configure, wheel_of

NAMES = ("a", "b.txt", "sp ace", "-x", "\u00fc\u4e2d", "q'\"", "back\\slash", "x,y;z", "[*]", ".dot", "x.whl")
EMPTY = "an empty folder"


def make_tree(rng, top, beside, may_break=False):
    """Links lead to files and folders within `top` and `beside` it, by relative and absolute paths."""
    folders, targets = [top, beside], []
    for folder in folders:
        folder.mkdir(parents=True)
    for number in range(rng.randint(8, 30)):
        if os.path.lexists(path := rng.choice(folders) / rng.choice(NAMES)):
            continue
        if rng.random() < 0.35:
            path.mkdir()
            folders.append(path)
        else:
            path.write_text(f"file {number}" * rng.randint(0, 2))
            path.chmod(rng.choice([0o644, 0o755, 0o444, 0o555]))
        targets.append(path)
    (top / "file").write_text("always")
    for _ in range(rng.randint(2, 8)):
        if not os.path.lexists(path := rng.choice(folders) / f"link {rng.choice(NAMES)}"):
            target = rng.choice([*targets, top / "file", *([top / "nothing"] if may_break else [])])
            path.symlink_to(rng.choice([target, os.path.relpath(target, path.parent)]))
            if not may_break and followed(top) is None:
                path.unlink()
            else:
                targets.append(path)


def followed(top, above=()):
    """What a reader finds below it, through every link. None if one leads nowhere, or in a circle."""
    found = {}
    if not top.exists() or top.resolve() in above:
        return None
    if top.is_file():
        return {"": (top.read_bytes(), bool(top.stat().st_mode & stat.S_IXUSR))}
    for path in top.iterdir():
        if (below := followed(path, (*above, top.resolve()))) is None:
            return None
        found.update((f"{path.name}/{name}".rstrip("/"), each) for name, each in below.items())
    return found or {"": EMPTY}


def in_wheel(path):
    with zipfile.ZipFile(path) as opened:
        return {
            each.filename.rstrip("/"): EMPTY
            if each.is_dir()
            else (opened.read(each), bool(each.external_attr >> 16 & stat.S_IXUSR))
            for each in opened.infolist()
            if ".dist-info/" not in each.filename
        }


def unpacked(path, folder):
    with tarfile.open(path) as opened:
        opened.extractall(folder, filter="fully_trusted")
    return next(folder.iterdir())


@pytest.mark.parametrize("seed", range(150))
def test_packing_loses_nothing(tmp_path, seed):
    stage, blobs = tmp_path / "stage", BlobStore(tmp_path / "blobs")
    make_tree(random.Random(seed), top := stage / "top", stage / "beside", may_break=seed % 3 == 0)
    expected = followed(top)
    files = {f"{stage}/{name}": blobs.put_file(stage / name, status) for name, status in walk(stage)}
    names = {path: path[len(str(top)) + 1 :] for path in files if Path(path).is_relative_to(top)}
    try:
        tree = links.gather(links.InMemory(files), names)
        flat = links.without_links(tree)
    except OrchError as error:
        assert (expected, "link " in error.cause) == (None, True)
        return
    stage.rename(tmp_path / "gone")
    tar = blobs.path(archive.pack(blobs, "top", tree).content)
    assert followed(unpacked(tar, tmp_path / "tar")) == expected
    metadata = dict.fromkeys(["x.dist-info/WHEEL", "x.dist-info/METADATA"], Entry(Kind.FILE, blobs.put(b"")))
    packed = wheel.pack(blobs, flat | metadata)
    assert in_wheel(blobs.path(packed.content)) == expected
    assert wheel.pack(blobs, wheel.unpack(blobs, "x.whl", packed)) == packed


@pytest.mark.parametrize("seed", range(4))
def test_every_kind_of_result_equals_the_tree(project, tmp_path, seed):
    """With odd seeds, the links also leave the checkout."""
    top, beside = project.folder / "stage/pkg", (tmp_path if seed % 2 else project.folder) / "beside"
    make_tree(random.Random(seed), top, beside)
    for link in [path for path in beside.rglob("*") if path.is_symlink()]:
        if seed % 2 and link.resolve().is_relative_to(project.folder):
            link.unlink()  # The build has the checkout at another path.
            link.touch()
    expected, mounts = followed(top), f'mounts = ["{beside}"]' * (seed % 2)
    project.cmake("install(CODE [[execute_process(COMMAND sh /orch/src/copy.sh)]])", "NONE")
    project.write("copy.sh", "mkdir -p $DESTDIR/usr/local; ln -s /orch/src/stage/pkg $DESTDIR/usr/local/pkg")
    for number, how in enumerate(["", 'artifacts = ["src/stage/*"]', 'package = "archive"']):
        configure(project, f"{mounts}\n{how}")
        project.submit("--out", out := tmp_path / f"out-{number}")
        result = unpacked(next(out.glob("*.gz")), tmp_path / "tar") if "archive" in how else out
        assert followed(result / "pkg") == expected
        assert all(path.resolve().is_relative_to(result) for path in result.rglob("*"))
    configure(project, f'{mounts}\npackage = {{ from = "src/stage" }}')
    said = project.submit().stderr
    assert in_wheel(wheel_of(project)) == {f"pkg/{name}": each for name, each in expected.items()}
    assert ("empty folder" in said) == (EMPTY in expected.values())


def test_a_link_to_what_the_build_cannot_see_is_named_and_not_followed(project, tmp_path):
    (tmp_path / "private").write_text("not for the build")
    link = f"file(CREATE_LINK {tmp_path}/private ${{CMAKE_BINARY_DIR}}/stage/leak SYMBOLIC)"
    project.cmake(f'file(WRITE ${{CMAKE_BINARY_DIR}}/stage/a "")\n{link}', "NONE")
    for how in ('artifacts = ["build/stage"]', 'package = { from = "build/stage" }'):
        configure(project, how)
        assert f"leak leads to {tmp_path}/private" in project.fail().json["error"]["cause"]
