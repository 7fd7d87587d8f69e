import random
import zipfile
import zlib

import pytest

from orchestrator.errors import OrchError, UsageError
from orchestrator.package import metadata, wheel
from orchestrator.package.elf import Elf
from orchestrator.store.blobs import BlobStore
from orchestrator.store.tree import FOLDER, Entry, Kind

LIBRARY, MODULE = (Elf("x86_64", (), (), is_module, False, False, "", ()) for is_module in (False, True))


@pytest.mark.parametrize(
    ("binaries", "tag"),
    [
        ({}, "py3-none-any"),
        ({"p/libx.so": LIBRARY}, "py3-none-linux_x86_64"),
        ({"p/x.so": MODULE}, "cp312-cp312-linux_x86_64"),
        ({"p/x.abi3.so": MODULE}, "cp312-abi3-linux_x86_64"),
        ({"x.abi3.so": MODULE, "y.cpython-310-x86_64-linux-gnu.so": MODULE}, "cp310-cp310-linux_x86_64"),
        ({"x.cpython-313t-x86_64-linux-gnu.so": MODULE}, "cp313-cp313t-linux_x86_64"),
    ],
)
def test_the_tag_follows_the_binaries(binaries, tag):
    assert metadata.tag_of({"p/__init__.py": None, **binaries}, binaries, "3.12", "") == tag


def test_modules_for_two_pythons_are_refused():
    binaries = {f"x.cpython-{digits}-x86_64-linux-gnu.so": MODULE for digits in (311, 312)}
    with pytest.raises(UsageError, match="both 311 and 312"):
        metadata.tag_of(binaries, binaries, "3.12", "")


@pytest.mark.parametrize("names", [None, ["a.py"], ["../a", "a-1.dist-info/WHEEL", "a-1.dist-info/METADATA"]])
def test_what_is_no_wheel_is_refused(tmp_path, names):
    blobs, path = BlobStore(tmp_path / "blobs"), tmp_path / "a.whl"
    path.write_text("no zip")
    if names:
        with zipfile.ZipFile(path, "w") as archive:
            for name in names:
                archive.writestr(name, "")
    with pytest.raises(OrchError, match=r"a\.whl is not a valid wheel"):
        wheel.unpack(blobs, "a.whl", blobs.put_file(path, path.stat()))


def stored(blobs, texts):
    texts = {"a-1.dist-info/WHEEL": b"", "a-1.dist-info/METADATA": b"", **texts}
    return {name: Entry(Kind.FILE, blobs.put(text), len(text)) for name, text in texts.items()}


@pytest.mark.parametrize("size", [0, 1, (1 << 20) - 1, 1 << 20, (1 << 20) + 1, 5 << 19])
def test_a_member_of_any_size_unpacks_to_its_bytes(tmp_path, size):
    blobs, text = BlobStore(tmp_path), (random.Random(size).randbytes(9000) * 300)[:size]
    packed = wheel.pack(blobs, {**stored(blobs, {"a/größe.bin": text}), "a/empty": FOLDER})
    with zipfile.ZipFile(blobs.path(packed.content)) as archive:
        assert archive.read("a/größe.bin") == text
        assert archive.getinfo("a/empty/").is_dir()
        assert archive.testzip() is None
    assert packed.size < 50_000


def test_unchanged_members_are_copied_and_the_bytes_are_those_of_a_fresh_wheel(tmp_path, monkeypatch):
    blobs, large = BlobStore(tmp_path), random.Random(0).randbytes(3 << 20)
    last = wheel.pack(blobs, stored(blobs, {"a/large": large, "a/small": b"one"}))
    files = stored(blobs, {"a/moved": large, "a/small": b"two"})
    fresh, calls, compressor = wheel.pack(blobs, files), [], zlib.compressobj
    monkeypatch.setattr(zlib, "compressobj", lambda **options: calls.append(1) or compressor(**options))
    assert wheel.pack(blobs, files, last) == fresh
    assert len(calls) == 2  # for the small one and RECORD
    blobs.path(last.content).write_bytes(b"damaged")
    assert wheel.pack(blobs, files, last) == fresh
