"""Generate the committed gRPC stubs from protos/, or check that they are current."""

import argparse
import re
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = Path("orchestrator/wire/v1")
# The line in a stub that names the oldest runtime that it accepts.
DEMANDS = {
    "grpcio": re.compile(r"GRPC_GENERATED_VERSION = '([\d.]+)'"),
    "protobuf": re.compile(r"# Protobuf Python Version: ([\d.]+)"),
}


def read_stubs(root: Path) -> dict[str, str]:
    return {stub.name: stub.read_text("utf-8") for stub in sorted((root / PACKAGE).glob("*_pb2*.py*"))}


def generate() -> dict[str, str]:
    protos = sorted(str(proto.relative_to(ROOT)) for proto in (ROOT / "protos" / PACKAGE).glob("*.proto"))
    plugins = Path(sysconfig.get_path("scripts"))
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "grpc_tools.protoc", "-Iprotos"]
        command += [f"--python_out={out}", f"--grpc_python_out={out}"]
        for plugin in ("mypy", "mypy_grpc"):
            command += [f"--plugin={plugins}/protoc-gen-{plugin}", f"--{plugin}_out=quiet:{out}"]
        if subprocess.run([*command, *protos], cwd=ROOT).returncode:
            sys.exit(f"error: protoc cannot compile protos/{PACKAGE}")
        return read_stubs(Path(out))


def low_floors(stubs: dict[str, str]) -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    declared = {each.name: each.specifier for each in map(Requirement, project["dependencies"])}
    problems = []
    for name, demand in DEMANDS.items():
        needed = max(Version(found) for text in stubs.values() for found in demand.findall(text))
        if not any(each.operator == ">=" and Version(each.version) >= needed for each in declared[name]):
            problems.append(f"the stubs refuse an older {name}: require {name}>={needed} in pyproject.toml")
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if anything is stale")
    check = parser.parse_args().check
    fresh, committed = generate(), read_stubs(ROOT)
    problems = low_floors(fresh)
    for name in sorted(fresh.keys() | committed.keys()):
        stub = ROOT / PACKAGE / name
        if fresh.get(name) == committed.get(name):
            continue
        if check:
            problems.append(f"{PACKAGE / name} does not match protos/: run `make stubs`")
        elif name in fresh:
            stub.parent.mkdir(exist_ok=True)
            stub.write_text(fresh[name], "utf-8")
        else:
            stub.unlink()
    if problems:
        sys.exit("\n".join(f"error: {problem}" for problem in problems))


if __name__ == "__main__":
    main()
