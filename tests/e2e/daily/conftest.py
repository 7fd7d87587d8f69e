import os
import sys

import pytest

from tests.support.project import run


class Environment:
    """A Python environment of the user's, with no pip."""

    def __init__(self, folder):
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        self.folder = folder
        self.variables = {"PATH": f"{folder}/bin:{os.environ['PATH']}"}

    def develop(self, project, *flags):
        result = project.orch("develop", "--json", *flags, **self.variables)
        assert result.status == 0, result.stderr
        return result

    def prints(self, code, cwd=None):
        return run(self.folder / "bin/python", "-c", code, cwd=cwd or self.folder).strip()

    def files(self):
        return sorted(self.folder.rglob("*"))


@pytest.fixture
def venv(tmp_path):
    return Environment(tmp_path / "venv")
