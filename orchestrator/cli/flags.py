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
Project = Annotated[
    Path | None,
    typer.Argument(metavar="DIR", help="The project's checkout. Default: the one that you are in."),
]
Config = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        envvar="ORCH_CONFIG",
        help="Built in, from orch.toml, or a preset.",
        autocompletion=completion.configs,
    ),
]
Defines = Annotated[list[str] | None, typer.Option("-D", metavar="VAR=VALUE", help="A CMake option.")]
Variables = Annotated[
    list[str] | None, typer.Option("--env", metavar="K=V", help="A variable for the build.")
]
KeepGoing = Annotated[bool, typer.Option("--keep-going", "-k", help="Build all that a failure allows.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show each step's command and output.")]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Read neither cache.")]
NoIsolation = Annotated[
    bool, typer.Option("--no-build-isolation", help="Give the backend this shell's Python packages.")
]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="For the artifacts. Default: dist/CONFIG in the checkout.")
]
