"""Stands in for ninja, and hands a real build to the coordinator.

It is copied into the workspace and runs in a command's sandbox, so it uses the standard library alone.
"""

import getopt
import json
import os
import socket
import subprocess
import sys

_FOR_REAL_NINJA = {"-t", "-n", "-h", "--help", "--version"}


def main(real: str, scratch: str, arguments: list[str]) -> int:
    try:
        pairs, targets = getopt.gnu_getopt(
            arguments, "C:f:j:k:l:d:t:w:nvh", ["help", "version", "verbose", "quiet"]
        )
    except getopt.GetoptError:
        os.execv(real, [real, *arguments])
    options = dict(pairs)
    folder, manifest = os.path.realpath(options.get("-C", ".")), options.get("-f", "build.ninja")
    # CMake's try-compiles and downloads are too short to be worth a worker.
    is_cmakes_own = "/CMakeFiles/" in f"{folder}/" or folder.endswith("-subbuild")
    if (
        is_cmakes_own
        or _FOR_REAL_NINJA & options.keys()
        or not os.path.isfile(os.path.join(folder, manifest))
    ):
        os.execv(real, [real, *arguments])
    regenerated: list[str] = []
    call = {
        "folder": folder,
        "manifest": manifest,
        "targets": targets,
        "keep_going": options.get("-k", "1") != "1",
        "variables": dict(os.environ),
        "regenerated": regenerated,
    }
    while True:
        status, text, command, token = _ask(scratch, call)
        if not command:
            break
        ran = subprocess.run(
            command, shell=True, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        if ran.returncode:
            sys.stderr.buffer.write(ran.stdout)
            print(f"ninja: error: rebuilding '{manifest}': subcommand failed", file=sys.stderr)
            return 1
        regenerated.append(token)
    if status is None:
        os.execv(real, [real, *arguments])
    print(f"ninja: {text}", file=sys.stderr if status else sys.stdout)
    return int(status)


def _ask(scratch: str, call: object) -> tuple[int | None, str, str, str]:
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(f"/proc/self/fd/{os.open(scratch, os.O_PATH)}/ninja.sock")  # Its path may be too long.
        server.sendall(json.dumps(call).encode() + b"\n")
        answer = server.makefile("rb").read()
    status, text, command, token = json.loads(answer or b'[1, "the coordinator refused the call", "", ""]')
    return status, text, command, token


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2], sys.argv[3:]))
