"""Puts a script's question to git. The script then depends on the answer, and not on the files under .git."""

import os
import shlex

from orchestrator.action.model import Action
from orchestrator.sandbox import overlay, process
from orchestrator.store.digests import digest_text
from orchestrator.wire.messages import Environment
from orchestrator.workspace.execution_root import ExecutionRoot

_ANSWERING = (0, 1, 128, 129)  # git's own exit statuses
_MOST_BYTES = 64 << 10
_SECONDS = 60


def ask_git(root: ExecutionRoot, question: str) -> tuple[int, str, str] | None:
    """`question` is a shell command. None if its answer cannot be had. Safe in a thread."""
    answers, program = root.workspace.git_answers, shlex.split(question.partition(" -C ")[0])[-1]
    relied_on = (
        program,
        "/etc/gitconfig",
        *(f"{root.path}/home/{name}" for name in (".gitconfig", ".config/git/config")),
    )
    key = digest_text(question, root.git_state, *root.files.digests([*relied_on, *mailmaps(root)]))
    if not (answer := answers.known.get(key)) and not answers.is_edited and (answer := _run(root, question)):
        answers.add(key, answer)
    return (int(answer[0]), str(answer[1]), str(answer[2])) if answer else None


def mailmaps(root: ExecutionRoot) -> list[str]:
    """The only files of a working tree that such an answer can depend on."""
    return [f"{root.path}/{top}/.mailmap" for top in root.repositories]


def _run(root: ExecutionRoot, question: str) -> list[int | str] | None:
    own = root.environment
    variables = {"PATH": os.defpath, "LANG": "C.UTF-8"}
    environment = Environment(variables, own.mounts, own.python, toolchain=own.toolchain)
    with overlay.temporary(root.workspace.scratch) as layer:
        argv = ("/bin/sh", "-c", f'{question} > "$0/output" 2> "$0/errors"', root.sandbox.scratch_of(layer))
        launch = root.launch_action(Action(argv=argv, folder="/", environment=environment), layer)
        finished = process.run(launch, timeout=_SECONDS)
        if finished.status not in _ANSWERING or finished.output:
            return None
        files = [layer / "scratch" / name for name in ("output", "errors")]
        if sum(file.stat().st_size for file in files) > _MOST_BYTES:
            return None
        texts = [os.fsdecode(file.read_bytes()) for file in files]
    return None if "\0" in "".join(texts) else [finished.status, *texts]
