"""Chooses which of the submitting shell's variables a build gets.

No trace shows which ones a command reads. So it gets those that its scripts or their tools are known to
read, all of which enter its keys, and no others.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.config.layer import variable
from orchestrator.config.mentions import Mentions
from orchestrator.config.resolved import Config
from orchestrator.config.text import printable
from orchestrator.credentials import is_credential
from orchestrator.store.tree import is_utf8

# make sets its own *FLAGS for whatever it runs, with a job server that the build cannot reach.
_FLAGS = re.compile(r"(?!(GNU)?MAKEFLAGS$|MFLAGS$)\w*FLAGS")
_COMPILERS = re.compile(
    r"CC|CXX|CPP|FC|ASM|ASM_NASM|AR|RANLIB|NM|STRIP|OBJCOPY|LD|LDSHARED|COMPILER_PATH|GCC_EXEC_PREFIX|"
    r"CUDA(CXX|HOSTCXX|_HOME|_PATH|_BIN_PATH|Toolkit_ROOT)|NVCC_CCBIN"
)
_READ_BY_COMPILERS = re.compile(
    r"CPATH|(C|CPLUS|OBJC)_INCLUDE_PATH|(LD_)?LIBRARY_PATH|LD_RUN_PATH|COMPILER_PATH|GCC_EXEC_PREFIX|"
    r"SOURCE_DATE_EPOCH|NVCC_(CCBIN|PREPEND_FLAGS|APPEND_FLAGS)|CCC_OVERRIDE_OPTIONS"
)
_READ_BY_TOOLS = re.compile(r"CMAKE_\w+|PKG_CONFIG\w*|CUDAARCHS")
_READ_BY_BACKENDS = re.compile(
    r"SKBUILD_\w+|SETUPTOOLS_\w+|PDM_BUILD_\w+|TORCH_CUDA_ARCH_LIST|CUDNN_(HOME|PATH)"
)
# Orch sets these, or they describe the terminal and the login, which a command does not have.
_NEVER = re.compile(
    r"PATH|HOME|(OLD)?PWD|SHLVL|_|USER(NAME)?|LOGNAME|HOSTNAME|MAIL|SHELL|TE?MP(DIR)?|LANG(UAGE)?|LC_\w+|TZ|"
    r"(COLOR)?TERM\w*|TMUX\w*|DISPLAY|COLUMNS|LINES|EDITOR|PAGER|PS\d|(SSH|XDG|DBUS|ORCH|S?CCACHE)_\w+|"
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|PREFIX|EXEC_PATH)|LD_(PRELOAD|AUDIT)|(GNU)?MAKEFLAGS|MFLAGS|MAKELEVEL|"
    r"NINJA\w*|VIRTUAL_ENV\w*|CONDA_\w+|PYTHON(HOME|PATH|USERBASE)|SKBUILD_BUILD_DIR|DESTDIR|"
    r"CMAKE_(GENERATOR\w*|MAKE_PROGRAM|BUILD_PARALLEL_LEVEL)|(?i:\w+_proxy)"
)
_PATH_IN_VALUE = re.compile(r"(?:^|[\s;:,=])(/[^\s;:,]+)")


@dataclass(frozen=True)
class Chosen:
    variables: dict[str, str]
    for_scripts: tuple[str, ...]  # those that no compiler reads, the config's credentials included
    notes: tuple[str, ...]


def choose(
    environ: Mapping[str, str], config: Config, mentions: Mentions, pinned: bool, remote: bool
) -> Chosen:
    """`pinned` compilers stand in for the shell's. So do a `remote` cluster's, with their flags."""
    own_build = bool(config.backend or config.command)
    mentioned = mentions.among(environ)
    tools = (
        _FLAGS,
        _COMPILERS,
        _READ_BY_COMPILERS,
        _READ_BY_TOOLS,
        *([_READ_BY_BACKENDS] if own_build else []),
    )
    stated = {
        **({variable(key): value for key, value in config.cmake.items()} if own_build else {}),
        **config.env,
    }
    variables, overridden, secret, unused = {}, [], [], []
    for name, value in sorted(environ.items()):
        if _NEVER.fullmatch(name) or not (name in mentioned or any(each.fullmatch(name) for each in tools)):
            continue
        is_of_compiler = bool(_COMPILERS.fullmatch(name))
        names_path = remote and any(map(os.path.exists, _PATH_IN_VALUE.findall(value)))
        if name in stated:
            overridden += [name] if stated[name] != value else []
        elif pinned and is_of_compiler:
            continue
        elif not _FLAGS.fullmatch(name) and is_credential(name, value):
            secret.append(name)
        elif remote and (is_of_compiler or _FLAGS.fullmatch(name) or (names_path and name not in mentioned)):
            unused += [name] if value else []
        elif is_utf8(value):
            variables[name] = value
    told = {
        "The build gets this shell's {}.": sorted({*variables, *config.passed_env}),
        "The config or --env overrides this shell's {}.": overridden,
        "The build does not get {}, which may be secret. `pass-env` in orch.toml would pass it.": secret,
        "A remote build does not use this shell's {}. Pass what it needs with --env.": unused,
    }
    private = [name for name, value in config.env.items() if is_credential(name, value)]
    return Chosen(
        variables,
        tuple(name for name in (*variables, *private) if not _READ_BY_COMPILERS.fullmatch(name)),
        tuple(text.format(printable(", ".join(names))) for text, names in told.items() if names),
    )
