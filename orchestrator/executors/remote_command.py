"""Runs a generator, a link or a test on a worker. It counts only if it found what it would have here."""

import logging
import os
import posixpath
import secrets
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.action.command_report import CommandReport, WrittenFile, value_of
from orchestrator.action.model import Action, Result, Status, Uncacheable
from orchestrator.action.observations import Fact
from orchestrator.action.reads import parsed
from orchestrator.compilers.toolchain import is_opaque_script
from orchestrator.errors import ClusterError
from orchestrator.executors.duplicates import first_success
from orchestrator.executors.executor import RunOptions
from orchestrator.executors.installed import Installed
from orchestrator.executors.mirror_paths import MirrorPaths
from orchestrator.executors.remote import require_inside, unfinished
from orchestrator.executors.shipping import with_news
from orchestrator.executors.transactions import OnOverlay
from orchestrator.executors.workers import Workers, shares_workspace
from orchestrator.observe.recorder import Recorder
from orchestrator.sandbox import overlay
from orchestrator.sandbox.threads import in_thread, paced
from orchestrator.store.blobs import BadBlobError, BlobStore
from orchestrator.store.folders import remove
from orchestrator.store.tree import FOLDER, Kind, is_utf8, without
from orchestrator.wire.jobs import CommandJob, FileState, Job, JournalPosition
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.lock import LockHold

_log = logging.getLogger(__name__)
_MOST_ROUNDS = 12  # A script stops at the first module that it lacks.
_MOST_ROUNDS_ON_A_DEVICE = 200  # The coordinator cannot take such a test over.
_MOST_LISTED_BYTES = 64 << 20  # of the files that a worker gets only since their folder is listed


@dataclass
class _Differences:
    lacked: list[str] = field(default_factory=list)  # paths of the workspace
    outside: str = ""  # the first of the machine's
    obstacle: str = ""  # why no worker's result can count


class RemoteCommands:
    def __init__(
        self, root: ExecutionRoot, fleet: Workers, recorder: Recorder, listings: dict[str, str]
    ) -> None:
        self._root = root
        self._fleet = fleet
        self._recorder = recorder
        self._index = root.workspace.index
        self._paths = MirrorPaths(root)
        self._installed = Installed(root, listings)

    async def run(self, action: Action, options: RunOptions) -> Result:
        root, rewound, reports = self._root, options.rewind(), dict[str, CommandReport]()
        if action.stage == "test":  # It leaves nothing.
            return await self._ask(action, options, options.worker, (), reports)
        if rewound.keeps_files or any(entry for entry, _ in rewound.versions.values()):
            return _at_home(options, "it starts from files that only the coordinator has")
        hidden, layer = (*rewound.versions, *rewound.hidden), overlay.create(root.workspace.scratch)
        try:
            transaction = OnOverlay(root, action, options, layer)
            result = await first_success(
                lambda worker: self._ask(action, options, worker, hidden, reports), options
            )
            if not result.succeeded:
                return result
            await in_thread(
                _lay_out,
                root.workspace.blobs,
                reports[result.worker or options.worker].written,
                layer / "upper",
            )
            async with LockHold(root.workspace.lock, exclusive=False):
                if not (changed := await transaction.commit()):
                    return Result(Status.RACED, reason="another step wrote one of its files meanwhile")
                meanwhile, position = transaction.changed_meanwhile, self._index.position
            return replace(result, changed=changed, changed_meanwhile=meanwhile, ended_at=position)
        except BadBlobError as error:
            return Result(Status.WORKER_FAULT, reason=error.cause)
        finally:
            await in_thread(remove, layer)

    async def _ask(
        self,
        action: Action,
        options: RunOptions,
        worker: str,
        hidden: Sequence[str],
        reports: dict[str, CommandReport],
    ) -> Result:
        """Each further round has the files that the last one lacked. A success leaves its report."""
        root, job, started = self._root, self._job(action, options, hidden), time.time_ns()
        if not all(map(is_utf8, (*job.argv, job.folder, *hidden))):
            return _at_home(options, "its command is not UTF-8")
        if not (options.on_device or self._fleet.has_sandbox(worker)):
            return _at_home(options, "its worker has no sandbox")
        wanted = [
            *self._likely_reads(action, options),
            *(posixpath.dirname(f"{root.path}/{each}") for each in hidden),
        ]
        for _ in range(_MOST_ROUNDS_ON_A_DEVICE if options.on_device else _MOST_ROUNDS):
            sent = await self._equip(job, worker, wanted)
            sent_at, answer = self._index.position, await self._fleet.run(worker, sent)
            if answer.starved or answer.needs_coordinator:
                return _at_home(options, answer.needs_coordinator or "its worker ran short of memory")
            if BadBlobError.WORDS in answer.fault:
                return _at_home(options, "the store has lost one of its inputs")
            if dropped := await unfinished(root, self._recorder, answer):
                return dropped
            if answer.differs:
                return Result(Status.WORKER_DIFFERS, reason=answer.differs)
            report = CommandReport.decode(root.workspace.blobs.get(answer.report))
            found = await self._compare(report, options, hidden, sent_at)
            if options.on_device:
                found = self._for_a_device(found, options, worker)
                if answer.untraced and job.command and not (found.lacked or job.command.untraced):
                    job, wanted = replace(job, command=replace(job.command, untraced=True)), []
                    continue
            if found.obstacle:
                return _at_home(options, found.obstacle)
            if found.outside and not self._installed.add_for(found.outside, sent.folders):
                reason = f"its {found.outside} differs from the coordinator's"
                is_the_builds = found.outside.startswith(root.path)
                return (
                    _at_home(options, reason)
                    if is_the_builds
                    else Result(Status.WORKER_DIFFERS, reason=reason)
                )
            if not (wanted := found.lacked) and not found.outside:
                break
        else:
            return _at_home(options, "its worker kept lacking files")
        if action.stage == "test":
            return Result(
                output=answer.output,
                exit_status=answer.exit_status,
                timed_out=bool(answer.exit_status) and answer.seconds >= options.timeout,
                observed=report.reads,
                started=started,
                seconds=answer.seconds,
                peak=answer.peak,
            )
        if answer.exit_status:  # That may be the worker's fault, and the coordinator keeps a failure's files.
            _log.debug("%s failed on %s: %s", action.label, worker, self._recorder.mask(answer.output)[-500:])
            return _at_home(options, f"it ended with exit status {answer.exit_status}")
        reports[worker] = report
        is_wrapped = action.pure and any(is_opaque_script(root.files, path) for path in report.programs)
        return Result(
            output=answer.output,
            observed=report.reads,
            uncacheable=Uncacheable.WRAPPED if is_wrapped else None,
            mode=options.mode,
            started=started,
            seconds=answer.seconds,
            peak=answer.peak,
        )

    def _for_a_device(self, found: _Differences, options: RunOptions, worker: str) -> _Differences:
        """Its machine differs from the coordinator at least by its driver."""
        root = self._root
        lacked = [path for path in found.lacked if root.files.locate(path) not in options.given]
        outside = found.outside if found.outside.startswith(f"{root.path}/") else ""
        return _Differences() if shares_workspace(self._fleet, worker) else _Differences(lacked, outside)

    def _job(self, action: Action, options: RunOptions, hidden: Sequence[str]) -> Job:
        root, own = self._root, self._root.environment
        variables = {**own.variables, **action.variables, "ORCH_ATTEMPT": str(options.number)}
        variables["PATH"] = f"{root.path}/bin:{variables.get('PATH', os.defpath)}"
        if is_test := action.stage == "test":
            variables = dict(action.variables)
        if action.pure:
            variables = {name: value for name, value in variables.items() if name not in own.for_scripts}
        path, text = action.response_file or ("", "")
        hardware = "" if action.pure or is_test else root.sandbox.hardware
        return Job(
            id="",
            build=self._recorder.id,
            step=action.label,
            needs=JournalPosition(root.workspace.name, "", 0),
            root=root.path,
            environment=replace(own, variables=variables, python="", toolchain="", for_scripts=()),
            argv=action.argv,
            folder=action.folder,
            slots=options.slots,
            memory=options.memory,
            command=CommandJob(
                tuple(hidden),
                path and root.place_of(path),
                os.fsencode(text),
                options.timeout,
                hardware,
                action.pure,
                is_test,
                options.on_device,
                given=tuple(FileState(path, *entry) for path, entry in options.given.items()),
            ),
        )

    async def _equip(self, job: Job, worker: str, paths: Iterable[str]) -> Job:
        workspace, folders = self._root.workspace, await self._installed.listings()
        supply = workspace.supply_of(worker)
        supply.grant([name async for path in paced(paths) for name in self._paths.on_the_way_to(path, ())])
        supply.catch_up()
        needs = JournalPosition(workspace.name, supply.epoch, supply.position, worker)
        return with_news(
            replace(job, id=secrets.token_hex(16), needs=needs, folders=folders), supply, workspace.blobs
        )

    def _likely_reads(self, action: Action, options: RunOptions) -> list[str]:
        """What it declares, names or read last time. Python lists its script's folder."""
        files, facts = self._root.files, list(parsed(options.last_reads))
        paths = [action.folder, *map(posixpath.dirname, action.outputs), *action.inputs, *options.named]
        paths += (path for _, path in facts)
        scripts = (path for path in (*action.inputs, *options.named) if path.endswith(".py"))
        for folder in {
            *map(posixpath.dirname, scripts),
            *(path for fact, path in facts if fact == Fact.NAMES),
        }:
            paths += self._listed(options, files.locate(folder), ()) or ()
        return paths

    def _listed(self, options: RunOptions, folder: str, known: Collection[str]) -> list[str] | None:
        """The paths that it is sure to find there, less the `known` names. None if they are too large."""
        names = (
            {name.rstrip("/") for name in options.view.names(folder)} if folder and options.view else set()
        )
        places = [
            place for name in names.difference(known) if (place := f"{folder}/{name}") in self._index.entries
        ]
        if sum(self._index.entries[place].size for place in places) > _MOST_LISTED_BYTES:
            return None
        return [f"{self._root.path}/{place}" for place in places]

    async def _compare(
        self, report: CommandReport, options: RunOptions, hidden: Sequence[str], sent_at: int
    ) -> _Differences:
        """A file that has changed meanwhile is left to the engine, as after a run on the coordinator."""
        root, index, found = self._root, self._index, _Differences()
        files = root.files.with_entries(without(index.entries, hidden)) if hidden else root.files
        async for read in paced(report.values):
            fact, _, path = read.partition(":")
            place = files.locate(path)
            if value_of(files if place else root.files, root.visible, fact, path) == report.values[read]:
                if place and fact != Fact.KIND and self._has_own_mode(place, hidden):
                    found.obstacle = f"no mirror has the mode of {path}"
            elif not place:
                found.outside = path if path.startswith(root.path) else found.outside or path
            elif fact == Fact.CONTENT or not index.changed_after(place, sent_at):
                found.lacked.append(path)
        for folder, names in report.listings.items():
            if (lacked := self._listed(options, folder, names)) is None:
                found.obstacle = f"it lists {root.path}/{folder}, which is too large to send"
            found.lacked += (path for path in lacked or () if root.files.relative(path) not in hidden)
        if any("/.git/" in f"{path}/" for _, path in parsed(report.values)):
            found.obstacle = "it looks for a repository"
        return found

    def _has_own_mode(self, place: str, hidden: Sequence[str]) -> bool:
        entry = self._index.entries.get(place)
        if not (entry and entry.is_file and self._index.writer(place)) or place in hidden:
            return False
        if place in self._root.workspace.index.unwritten:
            return False
        return os.lstat(self._root.workspace.root / place).st_mode & 0o7777 not in (0o644, 0o755)


def _at_home(options: RunOptions, reason: str) -> Result:
    return Result(
        Status.NEEDS_MODE,
        reason=f"it runs on the coordinator: {reason}",
        mode=replace(options.mode, stays_home=True),
    )


def _lay_out(blobs: BlobStore, written: Sequence[WrittenFile], upper: Path) -> None:
    """As the command would have left an overlay here."""
    require_inside(each.path for each in written)
    folders, now = {"src", "build"}, time.time_ns()
    for each in written:
        if posixpath.dirname(each.path) not in folders or os.path.lexists(file := upper / each.path):
            raise ClusterError(f"a worker returned {each.path!r}, which is not inside a folder of its own")
        file.parent.mkdir(exist_ok=True)
        if not each.kind:
            overlay.hide(upper, [each.path])
        elif each.entry == FOLDER:
            file.mkdir()
            folders.add(each.path)
            if each.replaces:
                os.setxattr(file, overlay.OPAQUE, b"y")
        else:
            os.replace(blobs.copy_out(each.entry, each.mtime if each.mtime > 0 else now + each.mtime), file)
            if each.kind != Kind.SYMLINK:
                file.chmod(each.mode & 0o777)
