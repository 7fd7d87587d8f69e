"""Spares a build the check of each step, if nothing that the last build's checks looked at has changed."""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from orchestrator.observe.accounts import Line
from orchestrator.stages.building import Building
from orchestrator.stages.context import Context, in_thread
from orchestrator.store.tree import Entry
from orchestrator.workspace.workspace import Workspace


@dataclass(frozen=True)
class _Rest:
    state: tuple[object, ...]
    outside: dict[str, Entry | None]  # also what was looked for and not found
    toolchains: dict[str, str]
    lines: dict[str, Line]


_rests: WeakKeyDictionary[Workspace, _Rest] = WeakKeyDictionary()


def remember(building: Building) -> None:
    """After a graph has succeeded."""
    context = building.context
    if building.is_at_rest() and (outside := context.files.seen_outside()) is not None:
        accounts = context.recorder.accounts
        lines = {
            name: Line(line.step, line.stage, line.output, line.cuda, "current")
            for name in building.settled
            if (line := accounts.get(name))
        }
        _rests[context.workspace] = _Rest(_state(context), outside, context.made.toolchains, lines)


async def resume(context: Context) -> bool:
    """Whether every step is current. If so, it has counted them."""
    rest, request, recorder = _rests.pop(context.workspace, None), context.request, context.recorder
    if not rest or request.dry_run or rest.state != _state(context):
        return False
    if await in_thread(lambda: any(context.files.entry(path) != seen for path, seen in rest.outside.items())):
        return False
    _rests[context.workspace] = rest
    context.made.settled.update({name: line.stage for name, line in rest.lines.items()})
    context.made.toolchains.update(rest.toolchains)
    recorder.accounts.update(rest.lines)
    for name, line in rest.lines.items():
        recorder.count(line.stage, name, "current")
    return True


def _state(context: Context) -> tuple[object, ...]:
    index, request = context.workspace.index, context.request
    asked = replace(request, nonce="", clean=False, out="", source=replace(request.source, repositories=()))
    devices = {name for worker in context.fleet.workers() for name in worker.architectures}  # for `native`
    return asked, context.git_state, index.epoch, index.position, context.actions.evictions, devices
