"""The `orch` program: runs a command, and turns whatever stops it into a message and an exit status."""

import gc
import os
import signal
import sys

from orchestrator.cli.terminal import show_json, tell
from orchestrator.errors import OrchError, UsageError
from orchestrator.host import python
from orchestrator.launch.embedded import standby
from orchestrator.launch.embedded.home import Home

INTERRUPTED = 130


def main() -> None:
    gc.set_threshold(100_000)  # A large checkout is many small objects, and no cycle.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if (
        signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN
    ):  # A closed terminal cancels, unless under nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        _exit(_run())
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except OrchError as error:
        _fail(error)
    except UnicodeEncodeError as error:
        _fail(UsageError(f"{os.fsencode(error.object)[:200]!r} is not UTF-8", "Rename or unset it."))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(OrchError(f"{place}{error.strerror or error}", "Mend that, and run the command again."))


def _exit(status: int) -> None:
    """Without the interpreter's clean-up, which takes as long as a small rebuild."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _start_ahead() -> None:
    """Starts the processes that a build is likely to wait for. A wrong guess costs only time."""
    python.ask_ahead(os.environ.get("PATH", os.defpath))
    names_one = os.environ.get("ORCH_COORDINATOR") or any(word.startswith("--coord") for word in sys.argv)
    if not (names_one or Home().record()):
        standby.prepare()


def _run() -> int:
    if "".join(sys.argv[1:2]) in ("submit", "develop", "test", "run"):
        _start_ahead()

    import typer

    from orchestrator.cli.app import assemble

    app = assemble("".join(sys.argv[1:2]))
    try:
        return int(app(sys.argv[1:] or ["--help"], prog_name="orch", standalone_mode=False) or 0)
    except typer.TyperException as error:
        wants_jobs = any(word.startswith(("-j", "--jobs", "--parallel")) for word in sys.argv)
        remedy = "ORCH_SLOTS sets how many steps run at once." if wants_jobs else "Add --help for the usage."
        if sys.argv[1:2] == ["run"] and "--" not in sys.argv:
            remedy = "Put the program's own arguments after --. Add --help for the usage."
        raise UsageError(error.format_message(), remedy) from None


def _fail(error: OrchError) -> None:
    tell(f"error: {error}")
    if "--json" in sys.argv and sys.argv[1:2] != ["run"]:
        names = ("cause", "remedy", "exit_status", "reason")
        show_json({"error": {name: getattr(error, name) for name in names}})
    sys.exit(error.exit_status)
