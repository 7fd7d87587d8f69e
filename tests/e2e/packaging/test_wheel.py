import sys
import zipfile

from tests.support.project import ROOT, prints, run


def test_the_built_wheel_holds_all_that_a_build_needs(lone_project, tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    lone_project.program(prints("1"))
    assert lone_project.built(PYTHONPATH=str(tmp_path / "site")) == "1"
    assert list(tmp_path.glob("site/workers/__init__.py"))
