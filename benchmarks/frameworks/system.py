"""Makes a Debian 13 system with the frameworks' sources and libraries, and runs a command in it.

It needs root. What is done stays done, so a second call goes straight to its command.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from orchestrator.host import network, programs
from orchestrator.store.folders import cache_folder

WORK = Path("/w")  # inside: the checkouts, Orch's homes and what replays need
NAMES = ("onnxruntime", "pytorch")
_CHECKOUT = Path(__file__).resolve().parents[2]
_ORCH, _VENV, _PROGRAMS = "/srv/orch", "/opt/orch", "/opt/programs"
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
_TOOLS = (
    "ca-certificates clang cmake dpkg-dev flatbuffers-compiler g++ git lld make mount ninja-build pkgconf"
)
_PYTHON = "dev numpy onnx packaging protobuf pybind11 setuptools venv wheel"
_LIBRARIES = """
    blas boost cpp-httplib cpuinfo dlpack eigen3 flatbuffers fmt fp16 fxdiv howardhinnant-date lapack msgsl
    onnx protobuf psimd pthreadpool re2 safeint sleef
"""
_PACKAGES = [
    *_TOOLS.split(),
    *(f"python3-{name}" for name in _PYTHON.split()),
    *(f"lib{name}-dev" for name in _LIBRARIES.split()),
    *("nlohmann-json3-dev", "protobuf-compiler", "pybind11-dev", "zlib1g-dev"),
]
# pkgconf takes 25 s of each configure to walk re2's dependencies, so their answer is written out.
_FLATTEN_RE2 = """
file=$(pkgconf --path re2)
flags=$(pkgconf --libs re2 | xargs -n1 | awk '!known[$0]++' | xargs)
sed -i -e '/^Requires/d' -e "/^Libs:/c Libs: $flags" "$file"
"""
_SOURCE = """
sed -n 's/^deb /deb-src /p' /etc/apt/sources.list > /etc/apt/sources.list.d/sources.list
apt-get update -qq
rm -rf unpacking {name}; mkdir unpacking
(cd unpacking; apt-get source -qq {name})
mv unpacking/{name}-*/ {name}; rm -rf unpacking {name}/.pc
cd {name}; {mend}
git init -q -b main; git add --all --force; git commit -qm "Debian's source"
"""
# Debian's own rules generate this header, and one of its patches takes the run path out.
_MEND = {
    "onnxruntime": "true",
    "pytorch": r"""
(cd torch/csrc/jit/serialization; flatc --cpp --gen-mutable --scoped-enums mobile_bytecode.fbs)
sed -i '/^set(CMAKE_INSTALL_RPATH "")/s/""/"${_rpath_portable_origin}"/' cmake/Dependencies.cmake
""",
}


class System:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._root = folder / "root"

    def provide(self) -> None:
        for name in ("w", "done"):
            (self._folder / name).mkdir(parents=True, exist_ok=True)
        if not (made := self._folder / "done/system").exists():
            self._bootstrap()
            made.touch()
        self._once("peers", "apt-get update -qq; apt-get install -qq --no-install-recommends ccache distcc")
        self._once("re2", _FLATTEN_RE2)
        for name in NAMES:
            self._once(name, _SOURCE.format(name=name, mend=_MEND[name].strip()))
        install = f"python3 -m venv {_VENV}; {_VENV}/bin/pip install -q --editable {_ORCH}"
        self._once("orch", install, (_CHECKOUT / "pyproject.toml").read_text())
        self._once("programs", f"{_VENV}/bin/python {_ORCH}/scripts/tools.py --programs {_PROGRAMS}")

    def command(self, argv: Sequence[str]) -> list[str]:
        """Not chroot, below which no user namespace can be made."""
        variables = {
            "HOME": "/root",
            "LANG": "C.UTF-8",
            "PATH": f"/usr/local/bin:/usr/bin:/usr/sbin:{_PROGRAMS}/bin",
            "PYTHONPYCACHEPREFIX": f"{WORK}/bytecode",  # Root writes nothing into the checkout.
            **dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT"), _CERTIFICATES),
            **{f"GIT_{who}_{what}": "orch" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
            **{name: value for name, value in network.settings().items() if name.lower().endswith("_proxy")},
        }
        mounts = {
            "/": self._root,
            "/proc": "/proc",
            "/sys": "/sys",
            "/dev": "/dev",
            str(WORK): self._folder / "w",
        }
        words = [
            str(programs.find({"bwrap": ""}, os.environ["PATH"])["bwrap"]),
            "--clearenv",
            "--cap-add",
            "ALL",
        ]
        words += (word for inside, outside in mounts.items() for word in ("--dev-bind", str(outside), inside))
        words += (word for pair in variables.items() for word in ("--setenv", *pair))
        return [*words, "--bind", str(_CHECKOUT), _ORCH, "--chdir", str(WORK), *argv]

    def _bootstrap(self) -> None:
        if not shutil.which("mmdebstrap"):
            subprocess.run("apt-get update -qq && apt-get install -qq mmdebstrap", shell=True, check=True)
        shutil.rmtree(self._root, ignore_errors=True)
        options = [
            "--mode=root",
            "--variant=apt",
            "--dpkgopt=force-unsafe-io",
            f"--include={','.join(_PACKAGES)}",
        ]
        subprocess.run(["mmdebstrap", *options, "trixie", self._root], check=True)
        for file in (_CERTIFICATES, "/etc/resolv.conf", "/etc/hosts"):
            shutil.copyfile(file, f"{self._root}{file}")

    def _once(self, name: str, script: str, state: str = "") -> None:
        mark = self._folder / "done" / name
        if not (mark.exists() and mark.read_text() == state):
            print(f"Setting up {name}", flush=True)
            subprocess.run(self.command(["sh", "-ec", script]), check=True)
            mark.write_text(state)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=cache_folder() / "frameworks")
    parser.add_argument("module", choices=("build", "replay", "kernels", "rivals", "shell"))
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    asked = parser.parse_args()
    if os.geteuid():
        sys.exit("error: only root can install a Debian system. Run it with sudo.")
    system = System(asked.folder.resolve())
    try:
        system.provide()
    except subprocess.CalledProcessError as error:
        sys.exit(f"error: a step of the set-up exited with {error.returncode}. Run it again to go on.")
    python = [f"{_VENV}/bin/python", "-u", "-m", f"benchmarks.frameworks.{asked.module}"]
    argv = system.command([*(["bash"] if asked.module == "shell" else python), *asked.arguments])
    os.execv(argv[0], argv)


if __name__ == "__main__":
    main()
