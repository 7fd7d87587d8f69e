"""Tells whether a call of git only asks about commits and refs, whatever the working tree holds."""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_ASKING = re.compile(
    r"(cat-file|describe|for-each-ref|log|ls-tree|merge-base|name-rev|rev-list|rev-parse|show|show-ref)( .*)?"
    r"|symbolic-ref( -q| --quiet| --short)* \w\S*"
    r"|branch( --show-current| --no-color| -a| -r| --list| --(contains|points-at) \S+)*"
    r"|tag( -l| --list| --sort=\S+| --(contains|points-at) \S+)*"
    r"|config --get \S+|remote( -v| get-url \S+)?|--version|version",
    re.DOTALL,
)
# git takes any unique start of an option's name.
_DOES_MORE = re.compile(r"--(bat|bro|di(r|$)|ext|filt|out|parse|show-sig|stdin|textc)")
_HARMLESS = re.compile(
    r"GIT_(SSL_\w+|AUTHOR_\w+|COMMITTER_\w+|CEILING_\w+|TERMINAL_PROMPT|PAGER|EDITOR|SSH\w*)"
)


class Question(NamedTuple):
    folder: str
    command: str  # for a shell


def question_in(
    program: str, argv: Sequence[str], folder: str, variables: Mapping[str, str]
) -> Question | None:
    words = list(argv[1:])
    while words[:1] == ["--no-pager"] or (words[:1] == ["-C"] and len(words) > 1):
        if words.pop(0) == "-C":
            folder = posixpath.join(folder, words.pop(0))
    if not _ASKING.fullmatch(" ".join(words)) or any(map(_DOES_MORE.match, words)):
        return None
    if "XDG_CONFIG_HOME" in variables or any(
        name.startswith("GIT_") and not _HARMLESS.fullmatch(name) for name in variables
    ):
        return None
    zone = [f"TZ={variables['TZ']}"] if "TZ" in variables else []
    command = shlex.join(["env", *zone, program, "-C", folder, "--no-pager", *words])
    return None if " -C " in "".join((*zone, program)) else Question(folder, command)
