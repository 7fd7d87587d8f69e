"""The flags that several commands share."""

from typing import Annotated

import typer

from orchestrator.cli import completion

Json = Annotated[bool, typer.Option("--json", help="Print one JSON value on stdout.")]
Coordinator = Annotated[
    str,
    typer.Option(
        envvar="ORCH_COORDINATOR",
        metavar="HOST:PORT",
        show_default=False,
        help="Default: the embedded cluster.",
    ),
]
Name = Annotated[
    str | None,
    typer.Argument(
        metavar="BUILD",
        help="An id, its start, or a checkout. Default: this one's latest.",
        autocompletion=completion.builds,
    ),
]
