"""The `orch` program: runs a command, and turns whatever stops it into a message and an exit status."""

import os
import signal
import sys

from orchestrator.cli.terminal import show_json, tell
from orchestrator.errors import OrchError, UsageError

INTERRUPTED = 130


def main() -> None:
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from orchestrator.cli.commands import app

        app(prog_name="orch")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except OrchError as error:
        _fail(error)
    except UnicodeEncodeError as error:
        _fail(UsageError(f"{os.fsencode(error.object)[:200]!r} is not UTF-8", "Rename or unset it."))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(OrchError(f"{place}{error.strerror or error}", "Mend that, and run the command again."))


def _fail(error: OrchError) -> None:
    tell(f"error: {error}")
    if "--json" in sys.argv:
        show_json(
            {
                "error": {
                    "cause": error.cause,
                    "remedy": error.remedy,
                    "exit_status": error.exit_status,
                    "reason": error.reason,
                }
            }
        )
    sys.exit(error.exit_status)
