"""The command line, put together."""

from typing import Annotated

import typer

from orchestrator.cli import build_commands, cache_commands, cluster_commands, examples, report_command
from orchestrator.cli.terminal import show

app = typer.Typer(
    help="Build a CMake project's C++ and CUDA on a cluster, with a shared cache.",
    epilog=examples.epilog(""),
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

app.add_typer(build_commands.app)
app.add_typer(report_command.app)
app.add_typer(cache_commands.app)
app.add_typer(cluster_commands.app)
examples.attach(app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        show(f"orch {metadata.version('orch')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass
