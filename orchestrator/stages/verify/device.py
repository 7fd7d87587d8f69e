"""The GPU check: a job that takes an installed package to a worker with a device."""

import re
import secrets
from dataclasses import replace

from orchestrator.execute.process import Finished
from orchestrator.execute.threads import in_thread
from orchestrator.stages.context import Context
from orchestrator.stages.running import listings
from orchestrator.stages.running.attempts import Dropped
from orchestrator.stages.single import Task
from orchestrator.stages.verify.room import SEES_ONLY, START, TIMEOUT, Room
from orchestrator.wire.jobs import Job, JournalPosition

_SYSTEM_PREFIXES = ("/usr", "/usr/local", "")
_OF_AN_INTERPRETER = re.compile(
    r"bin|bin/python[\d.t]*|lib|lib/[^/]*\.so[.\d]*|lib/python[\d.t]+(?!/(site-packages/|test/|config-))(/.*)?(?<!\.pyc)"
)


async def run(context: Context, room: Room, command: str, task: Task) -> None:
    """The interpreter travels too, unless it is the system's."""
    blobs, folders = context.workspace.blobs, {}
    prefix = room.interpreter.rpartition("/bin/")[0]

    def list_room(place: str) -> str:
        found = room.listing(place).items()
        rows = [(name, blobs.put_file(path, status), status.st_mtime_ns) for name, (path, status) in found]
        return listings.store_listing(blobs, rows)

    for place in {room.place, START} if context.sandbox.bwrap else ():
        folders[f"{room.seen_at}/{place}"] = await in_thread(list_room, place)
    if context.fleet.is_remote(task.worker) and prefix not in _SYSTEM_PREFIXES:
        folders[prefix] = await in_thread(
            listings.list_installed, blobs, prefix, _OF_AN_INTERPRETER.fullmatch
        )
    job = Job(
        id=secrets.token_hex(16),
        build=context.recorder.id,
        step="the GPU check",
        needs=JournalPosition("", "", 0),
        root=room.seen_at,
        environment=replace(room.environment, mounts=tuple(set(room.environment.mounts) - folders.keys())),
        argv=("/bin/sh", "-c", command),
        folder=room.folder,
        tools={room.interpreter: ""} if room.interpreter and prefix not in folders else {},
        folders=folders,
        device_seconds=TIMEOUT,
    )
    answer = await context.fleet.run(task.worker, job)
    if answer.fault or answer.differs:
        task.dropped = Dropped(
            answer.fault or answer.differs, bool(answer.fault), differs=bool(answer.differs)
        )
    else:
        finished = Finished(answer.exit_status, answer.output, answer.seconds, answer.seconds >= TIMEOUT)
        task.check(finished, command, f"`verify.gpu` failed on {task.worker}", SEES_ONLY)
