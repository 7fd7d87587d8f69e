import zipfile

import pytest

from orchestrator.errors import OrchError, UsageError
from orchestrator.package import metadata, wheel
from orchestrator.package.elf import Elf
from orchestrator.store.blobs import BlobStore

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
