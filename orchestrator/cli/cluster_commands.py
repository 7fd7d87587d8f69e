"""The commands that run a cluster and look into it."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import examples
from orchestrator.cli.flags import Coordinator, Json
from orchestrator.cli.terminal import one_line, show, show_json, table, tell
from orchestrator.client.cluster import connect, workers_of_embedded
from orchestrator.config import caps
from orchestrator.errors import ClusterError
from orchestrator.host import heartbeat
from orchestrator.launch.embedded import launcher
from orchestrator.launch.embedded.home import Home
from orchestrator.units import size

app = typer.Typer()

Slots = Annotated[int | None, typer.Option(min=1, max=4096, metavar="N", help="Default: one a core and GiB.")]
Memory = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Such as 16G. Default: all that it may use.")
]

_Unconfined = Annotated[
    bool, typer.Option("--unconfined", help="Start even if nothing can keep builds from this role's tokens.")
]


@app.command()
def coordinator(
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Off loopback, it uses TLS.")
    ] = "0.0.0.0:7420",
    broker: Annotated[
        str | None, typer.Option(metavar="URL", envvar="ORCH_BROKER", help="Default: its own Redis.")
    ] = None,
    cache: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="ORCH_CACHE", help="Redis, S3 or off. Default: its own Redis."),
    ] = None,
    cache_size: Annotated[
        str | None, typer.Option(metavar="SIZE", envvar="ORCH_CACHE_SIZE", help="The cap on sccache's store.")
    ] = None,
    disk: Annotated[
        str,
        typer.Option(metavar="SIZE", envvar="ORCH_DISK", help="The cap on blobs, workspaces and history."),
    ] = caps.DISK,
    keep: Annotated[
        str, typer.Option(metavar="AGE", envvar="ORCH_KEEP", help="How long anything unused stays.")
    ] = caps.KEEP,
    metrics: Annotated[
        str,
        typer.Option(
            metavar="HOST:PORT", envvar="ORCH_METRICS", help="Serve Prometheus metrics.", show_default=False
        ),
    ] = "",
    slots: Slots = None,
    memory: Memory = None,
    tls_cert: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: a self-made one.")] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="The key of --tls-cert.")] = None,
    worker_wait: Annotated[
        int, typer.Option(min=2, max=10**7, metavar="SECONDS", help="How long a step waits for a fit worker.")
    ] = 60,
    lease: Annotated[
        int, typer.Option(min=1, max=3600, metavar="SECONDS", help="How long a silent worker keeps its jobs.")
    ] = 10,
    unconfined: _Unconfined = False,
) -> None:
    """Run a coordinator, and print how to join it."""
    from orchestrator.launch.networked.coordinator import (
        Options,
        serve,  # Celery takes a while to load.
    )

    entries = caps.size("--cache-size", cache_size) if cache_size else None
    limits = caps.Caps(caps.size("--disk", disk), caps.age("--keep", keep), entries)
    servers = (listen, broker, cache)
    tls = (tls_cert, tls_key)
    serve(Options(*servers, slots, memory, *tls, worker_wait, limits, metrics, lease, unconfined), show)


@app.command()
def worker(
    coordinator: Annotated[
        str, typer.Option(envvar="ORCH_COORDINATOR", metavar="HOST:PORT", show_default=False)
    ] = "",
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Default: the host's name.")
    ] = None,
    slots: Slots = None,
    memory: Memory = None,
    disk: Annotated[str, typer.Option(metavar="SIZE", help="The cap on its mirrors and blobs.")] = "20G",
    no_cuda: Annotated[bool, typer.Option("--no-cuda", help="Take no CUDA compiles.")] = False,
    unconfined: _Unconfined = False,
) -> None:
    """Run a worker in the foreground. SIGTERM lets it finish its jobs first."""
    from orchestrator.launch.networked.worker import become

    become(coordinator.strip(), name or "", slots, memory, disk, not no_cuda, unconfined)


_workers = typer.Typer(invoke_without_command=True, epilog=examples.epilog("workers"))
app.add_typer(_workers, name="workers")


@_workers.command()
def drain(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="As `orch workers` lists it.")],
    coordinator: Coordinator = "",
    json: Json = False,
) -> None:
    """Have a worker finish its jobs, and leave."""
    connect(coordinator or context.obj, Home(), tell).drain(name)
    show_json({"draining": name}) if json else show(f"{one_line(name)} takes no more jobs, and then leaves.")


@_workers.callback()
def workers(context: typer.Context, coordinator: Coordinator = "", json: Json = False) -> None:
    """List the workers, and say what keeps one from contributing."""
    if context.invoked_subcommand:
        context.obj = coordinator
        return None
    api = connect(coordinator, Home(), tell)
    listed = api.workers() if coordinator else workers_of_embedded(api)
    if json:
        return show_json(list(map(asdict, listed)))
    rows = [["NAME", "SLOTS", "MEMORY", "JOBS", "CUDA", "GPUS", "VERSION", "FOR"]]
    notes = (
        [] if listed else ["No worker has joined. Use the `orch worker` line that the coordinator printed."]
    )
    for each in listed:
        cuda = (
            (", ".join(each.toolkits) or "yes") if each.cuda else "if pinned" if each.installs_cuda else "no"
        )
        jobs = (
            str(each.running)
            + (", draining" if each.draining else "")
            + (", set aside" if each.set_aside else "")
        )
        users = ", ".join(f"{user} {count}" for user, count in each.users.items() if user)
        rows.append(
            [
                each.name,
                str(each.slots),
                size(each.memory),
                jobs,
                cuda,
                ", ".join(each.gpus),
                each.version,
                users,
            ]
        )
        notes += (one_line(f"{each.name} differs for {text}") for text in each.differences)
        notes += [one_line(f"{each.name} is set aside: {each.set_aside}")] if each.set_aside else []
    return show("\n".join([table(rows), *notes]))


@app.command()
def doctor(coordinator: Coordinator = "", json: Json = False) -> None:
    """Check this machine and the cluster."""
    from orchestrator.client.doctor import examine

    checks = examine(coordinator.strip(), Home(), tell)
    if json:
        show_json(list(map(asdict, checks)))
    else:
        rows = []
        for check in checks:
            rows.append([check.state, check.name, check.detail])
            rows += (["", "", line] for line in check.remedy.splitlines())
        show(table(rows))
    raise typer.Exit(ClusterError.exit_status * any(check.state == "failed" for check in checks))


@app.command()
def health(json: Json = False) -> None:
    """Probe the coordinator or worker of this ORCH_HOME."""
    home = Home()
    serving = [
        folder.name
        for folder in (home.coordinator, *sorted(home.workers.glob("*")))
        if heartbeat.is_beating(folder)
    ]
    serving += ["embedded"] if heartbeat.is_beating(home.cluster) else []
    if not serving:
        raise ClusterError(
            f"no coordinator serves from {home.folder}, and no worker there is in a cluster",
            "Its log says why. `orch doctor` checks the machine.",
        )
    show_json({"serving": serving}) if json else show(f"serving: {', '.join(serving)}")


@app.command()
def cluster(json: Json = False) -> None:
    """Show the embedded cluster's address, process and log."""
    home = Home()
    facts: dict[str, object] = {"running": False, "home": str(home.folder), "log": str(home.log)}
    if found := launcher.running(home):
        facts.update(running=True, address=found[0].address, pid=found[1], sandbox=found[0].sandbox)
    words = {
        name: ("no", "yes")[value] if isinstance(value, bool) else str(value) for name, value in facts.items()
    }
    show_json(facts) if json else show(table(list(map(list, words.items()))))


@app.command()
def stop(json: Json = False) -> None:
    """Stop the embedded cluster, and any build that it runs."""
    stopped = launcher.stop(Home())
    text = "Stopped the embedded cluster." if stopped else "The embedded cluster is not running."
    show_json({"stopped": stopped}) if json else show(text)
