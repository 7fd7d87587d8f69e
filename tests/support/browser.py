"""Opens a page in headless Chromium, in a network namespace that leads nowhere."""

import os
import subprocess
import tempfile
from pathlib import Path

from orchestrator.host import programs

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--no-first-run",
    "--disable-background-networking",
    "--hide-scrollbars",
]


def visit(page: Path, *flags: str) -> tuple[str, list[str]]:
    """The document after its scripts have run, and the console's lines. A blocked request gives one too."""
    bwrap = programs.find({"bwrap": ""}, os.environ["PATH"])["bwrap"]
    offline = [str(bwrap), "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        own = [
            f"--user-data-dir={profile}",
            "--enable-logging=stderr",
            *["--no-sandbox"] * (os.geteuid() == 0),
        ]
        argv = [*offline, "chromium", *_FLAGS, *own, *(flags or ["--dump-dom"]), page.as_uri()]
        done = subprocess.run(argv, capture_output=True, text=True, check=True, timeout=120)
    return done.stdout, [line for line in done.stderr.splitlines() if ":CONSOLE" in line]
