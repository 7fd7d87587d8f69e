"""Submits builds, follows them and downloads their artifacts."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from orchestrator.client.api import Api
from orchestrator.client.cluster import connect, find_build
from orchestrator.client.fetch import (
    fetch,
    fetch_compile_commands,
    fetch_local_files,
    fetch_paths,
    fetch_reports,
)
from orchestrator.client.link import Link, StaleUploadError
from orchestrator.client.output_folder import check_destination
from orchestrator.client.submit import Goal, Submission, submit
from orchestrator.config import values
from orchestrator.errors import OrchError, UsageError
from orchestrator.host.python import Python
from orchestrator.launch.embedded.home import Home
from orchestrator.wire.channel import is_local
from orchestrator.wire.messages import Artifact, Build, Event

T = TypeVar("T")
_NO_EVENT = 1 << 62
Settings = Mapping[str, str | int | bool] | Sequence[str]  # a table, or NAME=VALUE strings


class Submitted:
    """A build on the coordinator. `build` is its state when it was last looked at."""

    def __init__(
        self,
        api: Api,
        build: Build,
        tell: Callable[[str], None] = lambda _: None,
        submitted_here: float = math.inf,
    ) -> None:
        self._api = api
        self._tell = tell
        self._submitted_here = submitted_here
        self._chosen_out = build.out
        self.build = build

    def events(self, past_only: bool = False) -> Iterator[Event]:
        """From the first, each once, until the build ends."""
        for event in self._api.events(self.build.id, past_only):
            self.build = event.ended or self.build
            yield event

    def wait(self) -> Build:
        """A failed build is a result, not an exception: see `state` and `failure`."""
        deque(self.events(), maxlen=0)
        return self.build

    def hold(self) -> None:
        """Keeps an `attached` build alive for as long as this process lives, whether or not it follows it."""

        def watch() -> None:
            with suppress(OrchError):
                deque(self._api.events(self.build.id, after=_NO_EVENT), maxlen=0)

        threading.Thread(target=watch, daemon=True).start()

    def refresh(self) -> Build:
        self.build = self._api.get(self.build.id)
        return self.build

    def cancel(self) -> Build:
        self.build = self._api.cancel(self.build.id)
        return self.build

    def artifacts(self) -> list[Artifact]:
        return self._api.artifacts(self.build.id)

    def download(self, out: str | os.PathLike[str] | None = None) -> list[Artifact]:
        """Into `out`, or else the folder chosen at submit. Their paths are relative to `build.out`."""
        build = self.build if self.build.ended else self.refresh()
        if build.preview:
            raise OrchError(
                f"build {build.id} has no artifacts: it was a dry run", "Submit without --dry-run."
            )
        if build.goal:
            raise OrchError(f"`orch {build.goal}` made no artifacts", "Run `orch submit`.")
        if not (build.ended and build.manifest):
            cause = f"build {build.id} has no artifacts: its state is {build.state}"
            raise OrchError(
                cause, "`orch logs` shows why." if build.ended else "`orch watch` waits for its end."
            )
        artifacts = fetch(self._api, build, self._destination(out), self._submitted_here, self._tell)
        self.download_side_files(with_compile_commands=False)
        return artifacts

    def download_side_files(self, with_compile_commands: bool = True) -> dict[str, Path]:
        """What even a failed build leaves: reports, and an editor's files. Returns where the reports are."""
        build, out = self.build, self._destination(None)
        reports = fetch_reports(self._api, build, out, self._tell)
        if with_compile_commands:
            fetch_compile_commands(self._api, build, out, self._tell)
        # An editor can do without the headers of a build so old that the store has dropped them.
        with suppress(*([] if build.goal else [StaleUploadError])):
            if build.out == self._chosen_out:
                fetch_local_files(self._api, build)
        return reports

    def install(self, python: Python) -> str:
        """The editable package, once its side files are here. Returns its name and version."""
        from orchestrator.client.develop import install

        return install(self._api, self.build, python, self._tell)

    def download_paths(
        self, globs: Sequence[str], out: str | os.PathLike[str] | None = None
    ) -> list[Artifact]:
        """Any files of the workspace, by globs under build/ or src/. They keep those names."""
        try:
            patterns = [values.artifact(glob) for glob in ([globs] if isinstance(globs, str) else globs)]
        except ValueError as error:
            raise UsageError(
                f"--path: {error}", "Start it with build/ or src/, and put it in quotes."
            ) from None
        return fetch_paths(self._api, self.build, patterns, self._destination(out), self._tell)

    def shell(self, command: str = "", tell: Callable[[str], None] = lambda _: None) -> int:
        """Connects this process's standard streams to a shell in the workspace, and returns its status."""
        from orchestrator.client.shell import attach

        return attach(self._api, self.build, command, tell)

    def _destination(self, out: str | os.PathLike[str] | None) -> Path:
        self.build = replace(self.build, out=os.path.realpath(out or self.build.out))
        check_destination(Path(self.build.out), Path(self.build.checkout))
        return Path(self.build.out)


class Client:
    def __init__(
        self, coordinator: str | None = None, token: str = "", tell: Callable[[str], None] = lambda _: None
    ) -> None:
        """Defaults: ORCH_COORDINATOR or else the embedded cluster, and ORCH_TOKEN. `tell` gets notes."""
        self._address = (
            os.environ.get("ORCH_COORDINATOR", "") if coordinator is None else coordinator
        ).strip()
        self._token = token
        self._tell = tell
        self._home = Home()

    def submit(
        self,
        folder: str | os.PathLike[str] = ".",
        *,
        config: str = "cpu-linux",
        targets: Sequence[str] = (),
        defines: Settings = (),
        env: Settings = (),
        out: str | os.PathLike[str] | None = None,
        clean: bool = False,
        no_cache: bool = False,
        keep_going: bool = False,
        audit_cache: float | str = 0,
        git: str = "",
        ref: str = "",
        dry_run: bool = False,
        no_build_isolation: bool = False,
        no_verify: bool = False,
        verbose: bool = False,
        goal: Goal | None = None,
        python: str = "",
        timeout: float | str = 0,
        attached: bool = False,
    ) -> Submitted:
        """Uploads the tree, starts the build and returns. The arguments are the flags of `orch submit`."""
        asked = Submission(
            Path(folder),
            config,
            [targets] if isinstance(targets, str) else targets,
            _pairs(defines),
            _pairs(env),
            None if out is None else Path(out),
            clean,
            no_cache,
            keep_going,
            git,
            ref,
            remote=bool(self._address) and not is_local(self._address),
            audit=_fraction(str(audit_cache)),
            dry_run=dry_run,
            no_build_isolation=no_build_isolation,
            no_verify=no_verify,
            verbose=verbose,
            goal=goal or Goal(),
            python=python and checked("--python", values.python_version, python),
            timeout=checked("--timeout", values.timeout, timeout) if timeout != 0 else 0,
            attached=attached,
        )
        if asked.audit and no_cache:
            raise UsageError("--no-cache leaves no hit for --audit-cache to check", "Give one or the other.")
        api, build = submit(asked, self._home, lambda: self._connect(to_submit=True), self._tell)
        return Submitted(api, build, self._tell, time.time())

    def find(self, name: str | None = None, unended_first: bool = False) -> Submitted:
        """By an id, its start, or a checkout's folder. The default is your latest of the current checkout."""
        api = self._connect()
        owner = self._home.owner() if self._address else ""
        return Submitted(api, find_build(api, name, owner, unended_first), self._tell)

    def builds(self, limit: int = 20) -> list[Build]:
        """Newest first."""
        if not 1 <= limit <= 1000:
            raise UsageError(f"the limit is {limit}", "Ask for 1 to 1,000 builds.")
        return self._connect().builds(limit=limit)

    def _connect(self, to_submit: bool = False) -> Api:
        return (
            Api(Link(self._address, self._token, self._tell))
            if self._address
            else connect("", self._home, self._tell, to_submit)
        )


def checked(flag: str, clean: Callable[[object], T], value: object) -> T:
    try:
        return clean(value)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}", "Correct the value.") from None


def _fraction(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (share := float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)) <= 1:
            return share
    raise UsageError(f"--audit-cache is {text[:40]!r}", "Give a share from 0 to 1, such as 0.1 or 10%.")


def _pairs(settings: Settings) -> Sequence[str]:
    if isinstance(settings, Mapping):
        spelled = {True: "ON", False: "OFF"}
        return [
            f"{key}={spelled[value] if isinstance(value, bool) else value}" for key, value in settings.items()
        ]
    return [settings] if isinstance(settings, str) else settings
