"""The command line, put together."""

from importlib import import_module
from typing import Annotated

import typer

from orchestrator.cli import examples
from orchestrator.cli.terminal import show

PARTS = (
    "submit_command",
    "daily_commands",
    "build_commands",
    "report_command",
    "cache_commands",
    "cluster_commands",
    "token_commands",
)
_TIMED = {"submit": "submit_command", **dict.fromkeys(("develop", "test", "run"), "daily_commands")}


def assemble(command: str) -> typer.Typer:
    """A build is timed against ninja, and does not wait for the other commands to be set up."""
    app = typer.Typer(
        help="Build a CMake project's C++ and CUDA on a cluster, with a shared cache.",
        epilog=examples.epilog(""),
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for part in [_TIMED[command]] if command in _TIMED else PARTS:
        app.add_typer(import_module(f"orchestrator.cli.{part}").app)
    examples.attach(app)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        show(f"orch {version('orch')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass
