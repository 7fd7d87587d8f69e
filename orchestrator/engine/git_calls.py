"""Answers a command's questions to git."""

import os
import posixpath

from orchestrator.action.observations import Fact
from orchestrator.engine.children import Children
from orchestrator.executors.caller import Caller
from orchestrator.executors.shims.program_server import Exit, ProgramCall
from orchestrator.rules.git_line import question_in
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.tree import FOLDER
from orchestrator.workspace.ask_git import ask_git, mailmaps
from orchestrator.workspace.execution_root import ExecutionRoot


async def answer(root: ExecutionRoot, children: Children, call: ProgramCall, caller: Caller) -> None:
    """With no answer git runs, and the command depends on all of the repositories' state."""
    question = question_in(call.program, call.argv, call.folder, call.variables)
    if not question or call.variables.get("HOME") != f"{root.path}/home" or root.files.locate(call.program):
        return
    if root.workspace.git_answers.is_edited or not _lies_in_a_repository(root, question.folder):
        return
    if not await caller.may_have_changed_git() and (
        found := await in_thread(ask_git, root, question.command)
    ):
        children.answered.append(f"{Fact.ANSWER}:{question.command}")
        children.answered += (f"{Fact.CONTENT}:{path}" for path in mailmaps(root))
        call.finish(Exit(*found))


def _lies_in_a_repository(root: ExecutionRoot, folder: str) -> bool:
    """In one of the checkout's, and not in a clone that a step has made."""
    workspace, place = root.workspace, root.files.relative(posixpath.normpath(folder))
    if place != root.files.locate(folder) or not (place == "src" or workspace.uploaded.get(place) == FOLDER):
        return False
    while place and place not in root.repositories:
        if os.path.lexists(workspace.root / place / ".git"):
            return False
        place = place.rpartition("/")[0]
    return bool(place)
