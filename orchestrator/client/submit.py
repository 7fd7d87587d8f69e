"""From a checkout or a commit, and the user's choices, to a build on the coordinator."""

import getpass
import os
import re
import secrets
import shutil
import socket
import tempfile
from collections.abc import Callable, Container, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from orchestrator.checkout import outside_paths
from orchestrator.checkout.hashing import write_cache
from orchestrator.checkout.snapshot import snapshot
from orchestrator.client import settings_cache, upload
from orchestrator.client.api import Api
from orchestrator.client.borrowing import borrow
from orchestrator.client.environment import capture, for_remote, private_python
from orchestrator.client.link import StaleUploadError
from orchestrator.client.output_folder import check_destination
from orchestrator.client.ticker import Ticker
from orchestrator.config import mentions, shell_variables, starters
from orchestrator.config.load import load, load_pythons, parse_settings
from orchestrator.config.mentions import Mentions
from orchestrator.config.project import checkout_folder
from orchestrator.config.resolved import Config
from orchestrator.config.settings import Settings
from orchestrator.credentials import masked
from orchestrator.errors import ClusterError, OrchError, UsageError
from orchestrator.host import programs
from orchestrator.launch.embedded.home import Home
from orchestrator.store.digests import digest_text
from orchestrator.store.tree import FOLDER, Kind, Tree
from orchestrator.wire.messages import Build, BuildRequest, RetryRule, Source, Test, Verify

_UPLOADS = 4
_READ_BY_CONFIG = ("CMakeLists.txt", ".cmake", ".json", "orch.toml", "pyproject.toml", "setup.py")


@dataclass(frozen=True)
class Goal:
    """What follows the build, in place of its artifacts."""

    name: str = ""
    tests: Test = field(default_factory=Test)  # Only its expressions count.
    program: str = ""
    python: str = ""  # the version that it is installed into


@dataclass(frozen=True)
class Submission:
    folder: Path
    config: str = "cpu-linux"
    targets: Sequence[str] = ()
    defines: Sequence[str] = ()  # VAR=VALUE
    env: Sequence[str] = ()  # NAME=VALUE
    out: Path | None = None
    clean: bool = False
    no_cache: bool = False
    keep_going: bool = False
    git: str = ""
    ref: str = ""
    remote: bool = False  # The coordinator is on another machine.
    audit: float = 0.0  # the share of cache hits to build again
    dry_run: bool = False
    no_build_isolation: bool = False
    no_verify: bool = False
    verbose: bool = False
    goal: Goal = Goal()
    python: str = ""  # in place of the config's
    timeout: float = 0.0
    attached: bool = False


class _Files(NamedTuple):
    checkout: Path
    sent: Container[str]
    outside: Sequence[str]  # what its symlinks lead to


def submit(
    asked: Submission, home: Home, connect: Callable[[], Api], tell: Callable[[str], None]
) -> tuple[Api, Build]:
    """`connect` is called only once the input has been found good."""
    if asked.ref and not asked.git:
        raise UsageError("--ref needs --git", "Name the repository with --git URL.")
    connect = cache(connect)
    build = (_submit_commit if asked.git else _submit_checkout)(asked, home, connect, cache(tell))
    if build.goal != asked.goal.name:
        connect().cancel(build.id)
        raise ClusterError(f"the coordinator is too old for `orch {asked.goal.name}`", "Upgrade Orch there.")
    return connect(), build


def pythons_of(folder: Path, config: str, home: Home) -> tuple[str, ...]:
    """Those that the checkout's config lists."""
    checkout = checkout_folder(folder)
    parse = partial(settings_cache.parse, home.client / digest_text(str(checkout))[:16] / "settings")
    return load_pythons(checkout, config, os.environ, parse)


def _submit_checkout(
    asked: Submission, home: Home, connect: Callable[[], Api], tell: Callable[[str], None]
) -> Build:
    checkout = checkout_folder(asked.folder)
    state = home.client / digest_text(str(checkout))[:16]
    config = _config(asked, checkout, tell, partial(settings_cache.parse, state / "settings"))
    out = _out(asked, checkout)
    check_destination(out, checkout)
    home.create()
    state.mkdir(exist_ok=True)
    skip = (out, *map(Path, home.hidden))
    for number in range(_UPLOADS):
        try:
            with Ticker(tell, "Reading the checkout") as ticker:
                found = snapshot(
                    checkout,
                    include=config.include,
                    exclude=config.exclude,
                    skip=skip,
                    cache=state / "digests",
                )
                cache_file = state / "mentions"
                mentioned, stale = mentions.find(
                    checkout, config.source, found.paths, _commands(config), cache_file
                )
                if stale:
                    write_cache(cache_file, stale.encode())
                request = _request(
                    asked, config, mentioned, _Files(checkout, found, found.outside), out, home, tell
                )
                ticker.doing = "Connecting to the cluster"
                source = upload.send(connect(), checkout, found, state, ticker, thorough=number > 0)
            source = replace(source, untracked_settings=found.first_untracked(config.files))
            return connect().submit(replace(request, source=source))
        except StaleUploadError:
            tell("Files changed during the upload, or the coordinator lost one: sending again.")
    raise OrchError(
        "files keep changing during the upload", "Stop what writes them, or `exclude` them in orch.toml."
    )


def _submit_commit(
    asked: Submission, home: Home, connect: Callable[[], Api], tell: Callable[[str], None]
) -> Build:
    url = os.path.realpath(asked.git) if os.path.exists(asked.git) and not asked.remote else asked.git
    if asked.remote and ":" not in url.partition("/")[0] and not os.path.isabs(url):
        raise UsageError(
            f"the coordinator fetches --git itself, and {url[:200]!r} is a relative path",
            "Give a URL, or an absolute path on the coordinator.",
        )
    out = _out(asked, checkout_folder(asked.folder))
    check_destination(out, Path(url))
    home.create()
    source = connect().import_commit(url, asked.ref)
    name = masked(re.sub(r"://[^/]*@", "://", url))  # A password stays out of the history.
    with tempfile.TemporaryDirectory(dir=home.client) as scratch:
        skeleton = Path(scratch, "checkout")
        tree = _fetch_skeleton(connect(), source, skeleton)
        try:
            config = _config(asked, skeleton, tell, parse_settings)
        except UsageError as error:
            raise UsageError(error.cause.replace(str(skeleton), name), error.remedy) from None
        fetch = partial(_fetch_files, connect(), tree, skeleton)
        paths = [path for path, entry in tree.entries.items() if entry.is_file]
        mentioned, _ = mentions.find(skeleton, config.source, paths, _commands(config), fetch=fetch)
        request = _request(asked, config, mentioned, _Files(skeleton, tree.entries, ()), out, home, tell)
    return connect().submit(replace(request, checkout=name, source=source))


def _fetch_skeleton(api: Api, source: Source, folder: Path) -> Tree:
    """Just enough of a commit's files to read its config from."""
    blobs = folder.parent
    api.download([source.tree], blobs, lambda digest, file: os.replace(file, blobs / digest))
    tree = Tree.decode((blobs / source.tree).read_bytes())
    markers = {name for starter in starters.every() for name in starter.markers}
    folder.mkdir()
    for path, entry in tree.entries.items():
        if entry == FOLDER:
            (folder / path).mkdir()
        elif entry.kind is Kind.SYMLINK:
            (folder / path).symlink_to(entry.content)
    _fetch_files(
        api,
        tree,
        folder,
        [path for path in tree.entries if path.endswith(_READ_BY_CONFIG) or path in markers],
    )
    return tree


def _fetch_files(api: Api, tree: Tree, folder: Path, paths: Sequence[str]) -> None:
    blobs = folder.parent
    wanted = {path: tree.entries[path].content for path in paths if tree.entries[path].is_file}
    digests = sorted({digest for digest in wanted.values() if not (blobs / digest).exists()})
    api.download(digests, blobs, lambda digest, file: os.replace(file, blobs / digest))
    for path, digest in wanted.items():
        shutil.copyfile(blobs / digest, folder / path)


def _config(
    asked: Submission, checkout: Path, tell: Callable[[str], None], parse: Callable[[str], Settings]
) -> Config:
    config = load(
        checkout,
        asked.config,
        defines=asked.defines,
        env=asked.env,
        targets=asked.targets,
        environ=os.environ,
        remote=asked.remote,
        program=asked.goal.program,
        parse=parse,
    )
    if asked.python:
        config = replace(config, python=asked.python)
    if asked.goal.python and config.python and not f"{config.python}.".startswith(f"{asked.goal.python}."):
        tell(f"Building for the active Python {asked.goal.python}, and not the config's {config.python}.")
        config = replace(config, python=asked.goal.python)
    for note in config.notes:
        tell(note)
    return config


def _commands(config: Config) -> list[str]:
    return [config.command, config.package.command if config.package else ""]


def _out(asked: Submission, folder: Path) -> Path:
    return Path(os.path.realpath(asked.out or folder / "dist" / folder_of(asked.config)))


def folder_of(config: str) -> str:
    return re.sub(r"/|^\.", "_", config)


def _request(
    asked: Submission,
    config: Config,
    mentioned: Mentions,
    files: _Files,
    out: Path,
    home: Home,
    tell: Callable[[str], None],
) -> BuildRequest:
    """All but its source."""
    config, borrowed, note = borrow(config, mentioned, asked.no_build_isolation, asked.remote)
    pinned = programs.pins_compilers(config.toolchain)
    shell = shell_variables.choose(os.environ, config, mentioned, pinned, asked.remote)
    for text in filter(None, (note, *shell.notes)):
        tell(text)
    outside = {}
    if asked.remote:
        environment, defines = for_remote(config, shell, files.checkout, files.sent)
        named = outside_paths.named(environment, defines, files.outside, config.cluster_paths)
        with Ticker(tell, "Hashing the folders outside the checkout"):
            outside = {path: outside_paths.digest(path, home.client / "outside") for path in named}
    else:
        environment, defines = capture(config, shell, *files)
    python = private_python(config, asked.remote)
    if config.backend_requires and not config.backend:  # as scikit-build-core would
        site = "/orch/python/lib/python{}/site-packages".format(re.sub(r"^(3\.\d+)\.\d+", r"\1", python))
        prefixes = ":".join(filter(None, [environment.variables.get("CMAKE_PREFIX_PATH"), site]))
        environment = replace(environment, variables=environment.variables | {"CMAKE_PREFIX_PATH": prefixes})
    own = {name: getattr(config.test, name) for name in ("command", "requires", "outputs", "gpu_labels")}
    retries = (*config.codegen_for, ("", config.codegen))
    owner = home.owner()
    client = owner if asked.remote else f"{os.geteuid()}@{socket.gethostname()}"
    return BuildRequest(
        config=config.name,
        # A local repository that is built both ways gets two workspaces.
        client=f"{client} --git" if asked.git else client,
        checkout=str(files.checkout),
        source=Source(""),
        environment=environment,
        project=config.source,
        defines=defines,
        targets=config.targets,
        artifacts=config.artifacts,
        retries=tuple(RetryRule(pattern, **asdict(retry)) for pattern, retry in retries),
        clean=asked.clean,
        no_cache=asked.no_cache,
        keep_going=asked.keep_going,
        cuda=config.cuda,
        out=str(out),
        toolchain=config.toolchain,
        python=python,
        requires=config.requires,
        cmake_minimum=config.cmake_minimum,
        audit=asked.audit,
        command=config.command,
        backend=config.backend,
        package=config.package,
        verify=replace(config.verify or Verify(), skip=True) if asked.no_verify else config.verify,
        nonce=secrets.token_hex(16),
        dry_run=asked.dry_run,
        passed_env=tuple(sorted({*shell.variables, *config.passed_env})),
        borrowed=borrowed,
        owner=owner,
        partial=bool(asked.targets),
        outside=outside,
        goal=asked.goal.name,
        test=replace(asked.goal.tests, **own),
        program=asked.goal.program,
        verbose=asked.verbose,
        remote=asked.remote,
        user=_login(),
        timeout=asked.timeout,
        attached=asked.attached,
        variant=asked.python,
    )


def _login() -> str:
    """A container's user may have no name."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.geteuid())
