"""`orch token`."""

import time
from typing import Annotated

import typer

from orchestrator.cli import examples
from orchestrator.cli.flags import Coordinator, Json
from orchestrator.cli.terminal import show, show_json, table, tell
from orchestrator.client.api import Api
from orchestrator.client.link import Link
from orchestrator.errors import UsageError

app = typer.Typer()
_token = typer.Typer(
    help="Make, list and revoke a coordinator's named tokens.", epilog=examples.epilog("token")
)
app.add_typer(_token, name="token")

Name = Annotated[str, typer.Argument(metavar="NAME", help="A person's, a worker's or a job's.")]


@_token.command()
def create(
    name: Name,
    role: Annotated[
        str, typer.Option("--role", metavar="ROLE", help="build, view, worker or admin.")
    ] = "build",
    coordinator: Coordinator = "",
    json: Json = False,
) -> None:
    """Make a token, and print it this once."""
    made = _connect(coordinator).create_token(name, role)
    show_json({"name": made.name, "role": made.role, "token": made.token}) if json else show(made.token)


@_token.command("list")
def listing(coordinator: Coordinator = "", json: Json = False) -> None:
    """List the names and roles."""
    tokens = _connect(coordinator).tokens()
    if json:
        return show_json([{"name": each.name, "role": each.role, "created": each.created} for each in tokens])
    rows = [
        [each.name, each.role, time.strftime("%Y-%m-%d", time.localtime(each.created))] for each in tokens
    ]
    return show(table([["NAME", "ROLE", "CREATED"], *rows]))


@_token.command()
def revoke(name: Name, coordinator: Coordinator = "", json: Json = False) -> None:
    """Refuse a token from now on, and end its open calls."""
    revoked = _connect(coordinator).revoke_token(name)
    show_json({"name": revoked.name, "role": revoked.role}) if json else show(f"Revoked {revoked.name}.")


def _connect(coordinator: str) -> Api:
    if not coordinator.strip():
        raise UsageError(
            "the embedded cluster has no tokens", "Set ORCH_COORDINATOR, and ORCH_TOKEN to an admin's token."
        )
    return Api(Link(coordinator.strip(), tell=tell))
