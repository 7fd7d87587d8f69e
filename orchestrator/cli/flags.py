"""The flags that several commands share."""

from typing import Annotated

import typer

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
