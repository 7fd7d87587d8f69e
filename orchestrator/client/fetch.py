"""Brings a build's artifacts, or other files of its workspace, into an output folder."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

from orchestrator.client import output_record
from orchestrator.client.api import Api
from orchestrator.client.local_folder import LocalFolder
from orchestrator.client.output_folder import Delivery, deliver
from orchestrator.client.output_record import (
    BY_PATH,
    BY_REPORT,
    BY_TESTS,
    FOR_EDITORS,
    REPORT,
    WHOLE_BUILD,
    owner_of,
)
from orchestrator.errors import ClusterError
from orchestrator.store.digests import digest_bytes, digest_file
from orchestrator.store.tree import FOLDER, Entries, Entry, Kind, as_entries, is_plain
from orchestrator.wire.messages import TEST, Artifact, Build

_MANIFEST = "orch-manifest.json"
_COMPILE_COMMANDS = "compile_commands.json"
_BUILDS_SEARCHED = 1000

Tell = Callable[[str], None]


def fetch(api: Api, build: Build, out: Path, submitted_here: float, tell: Tell) -> list[Artifact]:
    artifacts = api.artifacts(build.id)
    files = _checked(_entries(artifacts) | dict.fromkeys(build.empty_folders, FOLDER))
    manifest = _MANIFEST.replace(".", f"-{build.variant}.") if build.variant else _MANIFEST
    blobs = {_COMPILE_COMMANDS: build.compile_commands, manifest: build.manifest}
    side_files = {name: Entry(Kind.FILE, blob) for name, blob in blobs.items() if blob and name not in files}
    scope = " ".join(["targets", *sorted(build.targets)]) if build.targets else WHOLE_BUILD
    scope = f"{scope} for {build.variant}" if build.variant else scope
    delivery = Delivery(build, scope, files, side_files, partial(_download, api), submitted_here)
    deliver(out, delivery, partial(_last_owner, api, build, out), tell)
    return artifacts


def fetch_reports(api: Api, build: Build, out: Path, tell: Tell) -> dict[str, Path]:
    """Where each has landed. Those of an earlier run go, or they would pass for this one's."""
    if not (build.reports or (build.goal == TEST and out.exists())):
        return {}
    folder = f"python{build.variant}/" if build.variant else ""
    files = _checked({folder + name: entry for name, entry in _entries(build.reports).items()})
    delivery = Delivery(
        build,
        BY_TESTS if build.goal == TEST else f"verify {build.variant}",
        {},
        files,
        partial(_download, api),
    )
    names = deliver(out, delivery, partial(_last_owner, api, build, out), tell)
    return {name: out / own for name, own in names.items()}


def fetch_compile_commands(api: Api, build: Build, out: Path, tell: Tell) -> None:
    """For a build whose artifacts do not bring them."""
    if build.compile_commands:
        files = {_COMPILE_COMMANDS: Entry(Kind.FILE, build.compile_commands)}
        delivery = Delivery(build, FOR_EDITORS, {}, files, partial(_download, api))
        deliver(out, delivery, partial(_last_owner, api, build, out), tell)


def fetch_local_files(api: Api, build: Build) -> None:
    if build.local_files:
        parts = {
            name: as_entries(json.loads(api.read(blob))) if blob else {}
            for name, blob in build.local_files.items()
        }
        LocalFolder(Path(build.out), build.local_folder).update(
            parts, build.submitted, partial(_download, api)
        )


def fetch_paths(api: Api, build: Build, globs: Sequence[str], out: Path, tell: Tell) -> list[Artifact]:
    """They join what the folder holds, and stay when later artifacts come."""
    found = api.files(build.id, globs)
    delivery = Delivery(build, BY_PATH, _checked(_entries(found)), {}, partial(_download, api))
    deliver(out, delivery, partial(_last_owner, api, build, out), tell)
    return found


def put_report(api: Api, build: Build, page: bytes, tell: Tell) -> Path:
    """Beside the build's artifacts."""
    out, digest = Path(os.path.realpath(build.out)), digest_bytes(page)

    def write(_: Sequence[str], folder: Path) -> None:
        (folder / digest).write_bytes(page)

    delivery = Delivery(build, BY_REPORT, {}, {REPORT: Entry(Kind.FILE, digest)}, write)
    return out / deliver(out, delivery, partial(_last_owner, api, build, out), tell)[REPORT]


def _entries(artifacts: Sequence[Artifact]) -> Entries:
    return {each.path: Entry(Kind(each.kind), each.content, each.size) for each in artifacts}


def _checked(files: Mapping[str, Entry]) -> Mapping[str, Entry]:
    for name in files:
        is_below_a_file = any(str(parent) in files for parent in PurePosixPath(name).parents)
        if not is_plain(name) or is_below_a_file or name == output_record.NAME:
            raise ClusterError(f"the coordinator named an artifact {name!r}, which is not a plain path")
    return files


def _download(api: Api, digests: Sequence[str], folder: Path) -> None:
    api.download(digests, folder, lambda digest, file: os.replace(file, folder / digest))


def _last_owner(api: Api, build: Build, out: Path) -> str:
    """By the folder's manifest, if the history still has its build. Else a default folder is its config's."""
    with suppress(OSError):
        manifest = digest_file(out / _MANIFEST)
        for each in (build, *api.builds(limit=_BUILDS_SEARCHED)):
            if each.manifest == manifest:
                return owner_of(each, out)
    return owner_of(build, out) if out == Path(build.checkout, "dist", build.config) else "unknown"
