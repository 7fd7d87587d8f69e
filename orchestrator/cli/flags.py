"""The flags that several commands share."""

from pathlib import Path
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
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The project's checkout.")]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="For the artifacts. Default: dist/CONFIG in the checkout.")
]
