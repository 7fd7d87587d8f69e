"""The Python client, as the manual shows it."""

import re
import sys

from tests.support.project import ROOT, prints, run


def test_the_manuals_example(project):
    project.program(prints("V"), "target_compile_definitions(app PRIVATE V=${LEVEL})")
    (script,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    printed = run(sys.executable, "-c", script, cwd=project.folder, **project.cluster.variables)
    assert "compile main.c" in printed
    assert run(project.folder / "dist/api/app") == "3"
