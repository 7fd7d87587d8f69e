"""The GPU check: a job that takes an installed package to a worker with a device."""

import re
import secrets
from dataclasses import replace

from orchestrator.action.model import Result, Status
from orchestrator.engine.single import AttemptDroppedError
from orchestrator.executors import listings
from orchestrator.executors.workers import shares_workspace
from orchestrator.pipeline.verify.environment import SEES_ONLY, START, TIMEOUT, TestEnvironment
from orchestrator.sandbox.process import Finished
from orchestrator.sandbox.threads import in_thread
from orchestrator.wire.jobs import Job, JournalPosition

_SYSTEM_PREFIXES = ("/usr", "/usr/local", "")
_OF_AN_INTERPRETER = re.compile(
    r"bin|bin/python[\d.t]*|lib|lib/[^/]*\.so[.\d]*|lib/python[\d.t]+(?!/(site-packages/|test/|config-))(/.*)?(?<!\.pyc)"
)


async def run(test_env: TestEnvironment, command: str) -> None:
    """The interpreter travels too, unless it is the system's."""
    task, engine = test_env.task, test_env.task.engine
    blobs, folders = engine.root.workspace.blobs, {}
    prefix = test_env.interpreter.rpartition("/bin/")[0]

    def list_place(place: str) -> str:
        found = test_env.listing(place).items()
        rows = [(name, blobs.put_file(path, status), status.st_mtime_ns) for name, (path, status) in found]
        return listings.store_listing(blobs, rows)

    for place in () if shares_workspace(engine.fleet, task.worker) else {test_env.place, START}:
        folders[f"{test_env.seen_at}/{place}"] = await in_thread(list_place, place)
    if engine.fleet.is_remote(task.worker) and prefix not in _SYSTEM_PREFIXES:
        folders[prefix] = await in_thread(
            listings.list_installed, blobs, prefix, _OF_AN_INTERPRETER.fullmatch
        )
    job = Job(
        id=secrets.token_hex(16),
        build=engine.recorder.id,
        step="the GPU check",
        needs=JournalPosition("", "", 0),
        root=test_env.seen_at,
        environment=replace(
            test_env.environment, mounts=tuple(set(test_env.environment.mounts) - folders.keys())
        ),
        argv=("/bin/sh", "-c", command),
        folder=test_env.folder,
        tools={test_env.interpreter: ""} if test_env.interpreter and prefix not in folders else {},
        folders=folders,
        device_seconds=TIMEOUT,
    )
    answer = await engine.fleet.run(task.worker, job)
    if answer.fault or answer.differs:
        status = Status.WORKER_DIFFERS if answer.differs else Status.WORKER_FAULT
        raise AttemptDroppedError(Result(status, reason=answer.fault or answer.differs))
    finished = Finished(answer.exit_status, answer.output, answer.seconds, answer.seconds >= TIMEOUT)
    result = Result(Status.FAILED if finished.status else Status.SUCCEEDED, finished.output, finished.reason)
    task.check(result, command, f"`verify.gpu` failed on {task.worker}", SEES_ONLY)
