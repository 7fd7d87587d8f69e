"""Which generators and links are worth offering to a worker, and what that would cost."""

import posixpath
import re
from collections.abc import Iterable

from orchestrator.action.reads import paths_read
from orchestrator.compilers.names import COMPILER
from orchestrator.ninja import shell
from orchestrator.rules.plan import Plan
from orchestrator.sandbox.files import Files

# A worker would only stop these, and send them back.
_OF_THE_COORDINATOR = re.compile(r"git|ninja(-build)?|g?make|curl|wget|pip[\d.]*|setup\.py|--build|--install")
_SECONDS_FOR_A_JOB = 0.1
_BYTES_A_SECOND = 50e6  # stored, sent and copied into place


def obstacle(plan: Plan) -> str:
    """For people: why a step that is no worker's compile stays on the coordinator. Empty if it need not."""
    if plan.stage == "compile" or plan.source:
        return f"a compile that {plan.uncacheable}"
    if plan.link:
        return f"a link that {plan.uncacheable}" if plan.uncacheable else ""
    names = [
        posixpath.basename(word) for each in shell.split(plan.argv[2], plan.folder) for word in each.words
    ]
    if plan.make_jobs or "-stamp/" in "".join(plan.outputs):
        return "a step of another project's build"
    if name := next(
        (each for each in names if _OF_THE_COORDINATOR.fullmatch(each) or COMPILER.fullmatch(each)), ""
    ):
        return f"a generator that runs {name}"
    return ""


def named_in(plan: Plan) -> list[str]:
    """Whatever in its command could be a path."""
    words = [
        (each.folder, word) for each in shell.split(plan.argv[2], plan.folder) for word in (".", *each.words)
    ]
    words += ((plan.folder, word) for word in shell.words_of(plan.step.rspfile_content))
    return [posixpath.join(folder, piece) for folder, word in words for piece in (word, *shell.pieces(word))]


def transfer_seconds(plan: Plan, files: Files, last_reads: Iterable[str]) -> float:
    """Its inputs go there, and a link's output is about as large."""
    paths = {
        path
        for path in (*plan.inputs, *paths_read(last_reads), *(() if plan.link else plan.outputs))
        if files.relative(path)
    }
    size = sum(entry.size for entry in map(files.entry, paths) if entry)
    return _SECONDS_FOR_A_JOB + size * (2 if plan.link else 1) / _BYTES_A_SECOND
