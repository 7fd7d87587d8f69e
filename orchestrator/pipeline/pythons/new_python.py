"""A script for any Python: makes the environment that `python -m venv FOLDER` would, in a tenth of the time.

The difference is that it unpacks the interpreter's own pip and setuptools, compiles no bytecode,
links the interpreter's headers and library, and has imports list none of the workspace's folders.
With `--warm` it compiles what `pip install` needs, for an environment that will be read-only.
"""

import contextlib
import glob
import importlib.util
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile

_PIP = "#!/bin/sh\n" + 'exec "$(dirname "$0")/python" -m pip "$@"\n'
# Python lists each folder on its path, and so would depend on every name there. Now it asks for each module.
_FINDER = """\
import os, sys
from importlib.machinery import FileFinder

class Names:
    def __init__(self, folder):
        self.folder = folder
    def __contains__(self, name):
        return os.access(os.path.join(self.folder, name), os.F_OK, follow_symlinks=False)

def fill_cache(self, original=getattr(FileFinder, "_fill_cache", None)):
    folder, root = self.path or os.getcwd(), os.path.dirname(sys.prefix)
    if (folder + "/").startswith((root + "/src/", root + "/build/")):
        self._path_cache = Names(folder)
    else:
        original(self)

FileFinder._fill_cache = fill_cache
"""


def main(folder: str, *flags: str) -> None:
    ensurepip = importlib.util.find_spec("ensurepip")
    bundled = os.path.join(os.path.dirname(ensurepip.origin or ""), "_bundled") if ensurepip else ""
    wheels = bundled if os.path.isdir(bundled) else sysconfig.get_config_var("WHEEL_PKG_DIR") or bundled
    if not glob.glob(f"{glob.escape(wheels)}/pip-*.whl"):
        sys.exit(f"{sys.executable} comes with no pip. On Debian and Ubuntu, install python3-venv.")
    venv.create(folder, symlinks=True)
    (packages,) = glob.glob(f"{glob.escape(folder)}/lib/*/site-packages")
    for name in ("pip", "setuptools") if sys.version_info < (3, 12) else ("pip",):
        for wheel in sorted(glob.glob(f"{glob.escape(wheels)}/{name}-*.whl"))[-1:]:
            zipfile.ZipFile(wheel).extractall(packages)
    for name in ("pip", "pip3", f"pip3.{sys.version_info.minor}"):
        with open(f"{folder}/bin/{name}", "w", encoding="ascii") as script:
            script.write(_PIP)
        os.chmod(script.name, 0o755)
    if "--warm" not in flags:
        for name, text in (("_orch_finder.py", _FINDER), ("_orch_finder.pth", "import _orch_finder\n")):
            with open(f"{packages}/{name}", "w", encoding="ascii") as file:
                file.write(text)
    _link_development_files(folder)
    if "--warm" in flags:
        subprocess.run([f"{folder}/bin/pip", "install", "--help"], stdout=subprocess.DEVNULL, check=True)


def _link_development_files(folder: str) -> None:
    """CMake's FindPythonLibs looks beside the interpreter, and would otherwise take another Python's."""
    headers = sysconfig.get_path("include")
    name = os.path.basename(headers)
    with contextlib.suppress(FileNotFoundError):
        os.rmdir(f"{folder}/include/{name}")
    os.symlink(headers, f"{folder}/include/{name}")
    for place in filter(None, map(sysconfig.get_config_var, ("LIBDIR", "LIBPL"))):
        for library in glob.glob(f"{glob.escape(place)}/lib{name}.*"):
            if not os.path.lexists(link := f"{folder}/lib/{os.path.basename(library)}"):
                os.symlink(library, link)


if __name__ == "__main__":
    main(*sys.argv[1:])
