"""Stacking a built-in, a preset, orch.toml and the command line into one Config.

This runs on every submit, so pydantic is imported only when there is a file for it to check.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from orchestrator.config import architectures, cmake_text, relative_paths, starters, values
from orchestrator.config.backend import SCIKIT_BUILD, Backend, find_backend
from orchestrator.config.cuda_switch import find_switch
from orchestrator.config.layer import Layer
from orchestrator.config.preset_files import PresetFiles
from orchestrator.config.project import checkout_folder, is_project, source_folder
from orchestrator.config.resolved import Config, Retry
from orchestrator.config.settings import FILE_NAME, Settings
from orchestrator.config.text import MAX_ANCESTORS, printable, quoted, read_settings, suggest
from orchestrator.errors import UsageError
from orchestrator.wire.messages import Package, Test, Verify

# Each built-in config, and the value that it gives the project's CUDA switch.
_BUILT_IN = {"cpu-linux": "OFF", "gpu-linux": "ON"}
_DEBUG = "debug"
_LIKE_THE_FILE = re.compile(r"\s*[._]?orch[._ -](to?ml|ya?ml)(\.(txt|toml|rtf))?[.\s]*", re.IGNORECASE)


def parse_settings(text: str) -> Settings:
    from orchestrator.config.orch_toml import parse

    return parse(text)


def load(
    checkout: Path,
    name: str,
    *,
    defines: Sequence[str] = (),
    env: Sequence[str] = (),
    targets: Sequence[str] = (),
    environ: Mapping[str, str],
    remote: bool = False,
    program: str = "",
    parse: Callable[[str], Settings] = parse_settings,
) -> Config:
    """`defines` (VAR=VALUE or VAR:TYPE=VALUE), `env` (K=V) and `targets` override the config.

    `program` is a target to run. It is built alone, if Orch can run CMake itself.
    """
    checkout = checkout_folder(checkout)
    command_line = _command_line(defines, env, targets)
    settings = _settings(checkout, parse)
    source = source_folder(checkout, settings, needs_cmake=False)
    presets = _presets(source, environ)
    lineage = _lineage(name, settings, presets)
    _refuse_near_misses(lineage, settings)
    top = cmake_text.read_commands(source / "CMakeLists.txt")
    built_in = next((each for each in reversed(lineage) if each in _BUILT_IN), None)
    switch = find_switch(checkout, source, top) if built_in else None

    stack, is_preset = Layer(cmake_minimum=cmake_text.minimum_version(top)), False
    files: set[Path] = set()
    for each in lineage:
        if switch and each in _BUILT_IN:
            stack = Layer(cmake={switch: _BUILT_IN[each]}).over(stack)
        if each == _DEBUG and not _is_preset(each, presets):
            stack = Layer(cmake={"CMAKE_BUILD_TYPE": "Debug"}).over(stack)
        if isinstance(presets, PresetFiles) and each in presets.usable():
            from orchestrator.config.presets import resolve

            stack, is_preset = resolve(presets, each).over(stack), True
            files |= presets.files_of[each]
        if each in settings.tables:
            stack = settings.tables[each].layer.over(stack)
            files.update([] if settings.starter else [checkout / FILE_NAME])
    passed = {
        k: v for k, v in sorted(environ.items()) if any(fnmatchcase(k, p) for p in stack.pass_env or ())
    }
    if program and not stack.command and is_project(source):
        command_line = _command_line(defines, env, [program])
    stack = Layer(env=passed).over(stack)
    backend = passed_over = None if is_preset else _backend_of(stack, source, command_line)
    if command_line.targets:
        backend, stack = None, stack.over(Layer(cmake=passed_over.defines if passed_over else {}))
    stack = command_line.over(stack)

    package, verify = _package_and_verify(name, stack)
    if backend and backend.name.startswith("setuptools") and _DEBUG in lineage and not is_project(source):
        stack = stack.over(Layer(env=dict.fromkeys(("CFLAGS", "CXXFLAGS"), "-O0 -g")))
    if not (backend or stack.command):
        source_folder(checkout, settings)
        build_type = stack.env.get("CMAKE_BUILD_TYPE") or environ.get("CMAKE_BUILD_TYPE") or "Release"
        stack = stack.over(Layer(cmake={"CMAKE_BUILD_TYPE": build_type}))
    if switch and backend and backend.name == "mesonpy":
        # It is the switch of a CMakeLists.txt that is not used.
        stack, switch = replace(stack, cmake={k: v for k, v in stack.cmake.items() if k != switch}), None
    stack = architectures.spelled(stack, bool(backend or stack.command))
    notes = []
    if settings.starter:
        notes.append(
            f"There is no {FILE_NAME}, so Orch uses its starter config for {settings.starter}. "
            "`orch init` writes it out."
        )
    notes += _switch_notes(built_in, switch, stack) if built_in else []
    notes += [f"Building the wheel with the project's backend, {printable(backend.name)}."] if backend else []
    if stack.command and stack.targets:
        notes.append("`targets` is not used: the config's `command` decides what is built.")
    if isinstance(presets, UsageError):
        notes.append(f"presets are ignored: {presets.cause}")
    cmake, of_options = relative_paths.resolved(stack.cmake, checkout, source)
    variables, of_variables = relative_paths.resolved(stack.env, checkout, source)
    notes += dict.fromkeys([*of_options, *of_variables])
    requires = dict.fromkeys(stack.requires or ())
    asked = dict.fromkeys([*backend.requires, "build"] if backend else _for_cmake(passed_over))
    for_backend = tuple(each for each in asked if each not in requires)
    codegen = _retry(Retry(), stack.codegen)
    return Config(
        name=name,
        files=tuple(sorted(str(file.relative_to(checkout)) for file in files if checkout in file.parents)),
        source="/".join(source.relative_to(checkout).parts),
        include=settings.include,
        exclude=settings.exclude,
        cmake=cmake,
        targets=tuple(dict.fromkeys(stack.targets or ())),
        env=variables,
        artifacts=stack.artifacts or (),
        mounts=tuple(
            dict.fromkeys(_mount(path, where, environ, remote) for path, where in stack.mounts or ())
        ),
        toolchain=stack.toolchain or (),
        python=stack.python[0] if stack.python else "",
        requires=(*requires, *for_backend),
        backend_requires=for_backend,
        passed_env=tuple(name for name in passed if name not in command_line.env),
        cuda=built_in == "gpu-linux",
        codegen=codegen,
        codegen_for=tuple((pattern, _retry(codegen, own)) for pattern, own in stack.codegen_for.items()),
        cmake_minimum=stack.cmake_minimum,
        notes=tuple(notes),
        command=stack.command or "",
        backend=backend.name if backend else "",
        package=package,
        verify=verify,
        test=Test(**stack.test),
        cluster_paths=tuple(os.path.normpath(os.path.expanduser(each)) for each in stack.cluster_paths or ()),
    )


def load_pythons(
    checkout: Path, name: str, environ: Mapping[str, str], parse: Callable[[str], Settings]
) -> tuple[str, ...]:
    """A config's Pythons if it names several, for a fraction of the cost of `load`."""
    settings = _settings(checkout, parse)
    if not any(table.layer.python and table.layer.python[1:] for table in settings.tables.values()):
        return ()
    presets = _presets(source_folder(checkout, settings, needs_cmake=False), environ)
    tables = (settings.tables.get(each) for each in reversed(_lineage(name, settings, presets)))
    found = next((each.layer.python for each in tables if each and each.layer.python), ())
    return found if found[1:] else ()


def source_of(checkout: Path) -> Path:
    """Its `source`, whether or not that is a project."""
    return checkout / _settings(checkout).source


def names(checkout: Path, environ: Mapping[str, str]) -> list[str]:
    """Of the configs that the checkout has."""
    settings = _settings(checkout := checkout_folder(checkout))
    return _known(settings, _presets(source_folder(checkout, settings, needs_cmake=False), environ))


def _known(settings: Settings, presets: PresetFiles | UsageError) -> list[str]:
    usable = presets.usable() if isinstance(presets, PresetFiles) else ()
    return list(dict.fromkeys([*_BUILT_IN, _DEBUG, *settings.tables, *usable]))


def _is_preset(name: str, presets: PresetFiles | UsageError) -> bool:
    return isinstance(presets, PresetFiles) and name in presets.usable()


def _backend_of(stack: Layer, source: Path, command_line: Layer) -> Backend | None:
    """The one that builds the config, unless the command line names targets."""
    package = stack.package
    is_staged = package.get("from_") or package.get("command") or package.get("kind") == "archive"
    if stack.command or stack.targets or stack.artifacts or is_staged:
        return None
    try:
        return find_backend(source)
    except UsageError:
        if command_line.targets:
            return None
        raise


def _for_cmake(backend: Backend | None) -> list[str]:
    """What CMake would find installed under scikit-build-core, such as pybind11."""
    requires = backend.requires if backend and backend.name == SCIKIT_BUILD else ()
    return [each for each in requires if not re.match(r"(?i)(scikit[-_.]build[-_.]core|cmake|ninja)\b", each)]


def _package_and_verify(name: str, stack: Layer) -> tuple[Package | None, Verify | None]:
    fields = {"folder" if key == "from_" else key: value for key, value in stack.package.items()}
    package = Package(**{"kind": "wheel", **fields}) if fields else None
    verify = Verify(**stack.verify, strict="external" in stack.verify) if stack.verify else None
    where = f"{FILE_NAME}: config {quoted(name)}"
    if package and package.kind == "archive" and (package.repair or package.command):
        raise UsageError(
            f"{where}: `package.repair` and `package.command` are for wheels", "Remove it, or the kind."
        )
    if verify and verify.require_gpu and not verify.gpu:
        raise UsageError(
            f"{where}: `verify.require-gpu` has no check to require", "Set `verify.gpu` to a command."
        )
    return package, verify


def _settings(checkout: Path, parse: Callable[[str], Settings] = parse_settings) -> Settings:
    has_file = os.path.lexists(checkout / FILE_NAME)
    if not has_file and (near := sorted(filter(_LIKE_THE_FILE.fullmatch, os.listdir(checkout)))):
        raise UsageError(
            f"Orch reads {FILE_NAME}, and the checkout has {quoted(near[0])} in its place",
            f"Rename it to {FILE_NAME}. To build without it, give it an unlike name.",
        )
    starter = None if has_file else starters.find(checkout)
    if not (has_file or starter):
        return Settings()
    if starter:
        return replace(parse(starter.text), starter=starter.project)
    return parse(read_settings(checkout / FILE_NAME, FILE_NAME))


def _presets(source: Path, environ: Mapping[str, str]) -> PresetFiles | UsageError:
    """The error is kept for a config that turns out to need the presets."""
    try:
        return PresetFiles(source, environ)
    except UsageError as error:
        return error


def _lineage(name: str, settings: Settings, presets: PresetFiles | UsageError) -> list[str]:
    """The configs that `name` extends, oldest first, then itself. The built-in debug extends cpu-linux."""
    lineage = _stated_lineage(name, settings, presets)
    if lineage[0] != _DEBUG or _DEBUG in settings.tables or _is_preset(_DEBUG, presets):
        return lineage
    base = _stated_lineage("cpu-linux", settings, presets)
    return lineage if _DEBUG in base else [*base, *lineage]


def _stated_lineage(name: str, settings: Settings, presets: PresetFiles | UsageError) -> list[str]:
    lineage, where = [name], ""
    while (table := settings.tables.get(lineage[-1])) and table.extends:
        where = f"{table.extends_at}: "
        if table.extends in lineage:
            cycle = " -> ".join([*lineage[lineage.index(table.extends) :], table.extends])
            raise UsageError(f"{where}configs extend each other: {cycle}", "Remove one `extends`.")
        if len(lineage) > MAX_ANCESTORS:
            raise UsageError(f"{where}more than {MAX_ANCESTORS} configs are extended", "Merge some of them.")
        lineage.append(table.extends)
    oldest = lineage[-1]
    known = _known(settings, presets)
    if oldest in known:
        return lineage[::-1]
    remedy = suggest(oldest, known, "configs")
    if isinstance(presets, UsageError):
        cause = f"{where}config {quoted(oldest)} is unknown, and the presets cannot be read: {presets.cause}"
        raise UsageError(cause, f"{presets.remedy} {remedy}")
    if oldest in presets.presets:
        raise UsageError(f"{where}preset {quoted(oldest)} is hidden, for other presets to inherit", remedy)
    raise UsageError(f"{where}unknown config {quoted(oldest)}", remedy)


def _refuse_near_misses(lineage: Sequence[str], settings: Settings) -> None:
    """[config.GPU_linux] would be passed over for gpu-linux or, if it is asked for, lack the CUDA switch."""

    def folded(name: str) -> str:
        return re.sub(r"[\W_]", "", name).casefold()

    for name in settings.tables:
        if name in lineage:
            rivals = [each for each in _BUILT_IN if each not in lineage]
        else:
            rivals = [
                each for each in lineage if each not in (*settings.tables, settings.tables[name].extends)
            ]
        if meant := next((each for each in rivals if folded(each) == folded(name)), ""):
            raise UsageError(
                f"{FILE_NAME}: the config {quoted(name)} is nearly {quoted(meant)}, but counts as another",
                f"Rename it to {meant}, or to something unlike it.",
            )


def _command_line(defines: Sequence[str], env: Sequence[str], targets: Sequence[str]) -> Layer:
    try:
        named = tuple(map(values.name, targets))
    except ValueError as error:
        raise UsageError(f"--target: {error}", "Name a target of the project.") from None
    return Layer(
        cmake=_pairs("-D", "VAR=VALUE or VAR:TYPE=VALUE", defines, values.cmake_key, values.cmake_value),
        env=_pairs("--env", "NAME=VALUE", env, values.env_key, values.text),
        targets=named or None,
        # The config's results describe its own targets, which may now not be built.
        artifacts=() if named else None,
        command="" if named else None,
        package={"kind": "none"} if named else {},
        verify={"skip": True} if named else {},
    )


def _pairs(
    flag: str, form: str, given: Sequence[str], key: Callable[[str], str], value: Callable[[str], str]
) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for argument in given:
        left, equals, right = argument.partition("=")
        try:
            if not equals:
                raise ValueError("it has no =")
            pairs.pop(key(left), None)  # The last one wins, also between VAR and VAR:TYPE.
            pairs[key(left)] = value(right)
        except ValueError as error:
            raise UsageError(f"{flag} {quoted(argument)}: {error}", f"Write {flag} {form}.") from None
    return pairs


def _switch_notes(built_in: str, switch: str | None, stack: Layer) -> list[str]:
    if switch is None:
        missing = "gpu-linux found no CUDA switch in the project; if it has one, set it with -D"
        return [missing] if built_in == "gpu-linux" and not stack.command else []
    value = stack.value_of(switch) or ""
    if cmake_text.is_true(value) != (built_in == "gpu-linux"):
        return [f"{switch}={printable(value)} overrides the {_BUILT_IN[built_in]} of {built_in}"]
    return [f"{built_in} sets {switch}={printable(value)}"]


def _retry(base: Retry, own: Mapping[str, float]) -> Retry:
    times = {key: value for key, value in own.items() if key != "attempts"}
    return replace(base, attempts=int(own.get("attempts", base.attempts)), **times)


def _mount(path: str, where: str, environ: Mapping[str, str], remote: bool) -> str:
    if path.partition("/")[0] == "~" and environ.get("HOME"):
        folder = environ["HOME"] + path[1:]
    else:
        folder = os.path.expanduser(path)
    if not os.path.isabs(folder):
        raise UsageError(f"{where}: mount {quoted(path)} is not an absolute path", "Start it with / or ~.")
    folder = "/" + os.path.normpath(folder).lstrip("/")
    if not remote and not os.path.exists(folder):  # A remote coordinator looks for itself.
        raise UsageError(f"{where}: mount {quoted(folder)} does not exist", "Correct or remove it.")
    return folder
