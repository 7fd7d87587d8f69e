"""Answers the programs that one attempt's command calls, each by its kind."""

import posixpath
from collections.abc import Callable, Coroutine

from orchestrator.engine import git_calls
from orchestrator.engine.children import Children
from orchestrator.engine.compiler_calls import CompilerCalls
from orchestrator.engine.engine import Engine
from orchestrator.engine.followed_call import FollowedCalls
from orchestrator.engine.probe_calls import ProbeCalls
from orchestrator.executors.caller import Caller
from orchestrator.executors.shims.program_server import ProgramCall
from orchestrator.rules import cmake_line

AnswerConfigure = Callable[[FollowedCalls, ProgramCall, Caller], Coroutine[None, None, None]]


class ProgramCalls:
    def __init__(self, engine: Engine, children: Children, configure: AnswerConfigure | None = None) -> None:
        """`configure` takes the calls of CMake that configure a project."""
        self._root = engine.root
        self._children = children
        self._configure = configure
        self._followed = FollowedCalls(engine, children)
        self._probes = ProbeCalls(engine, self._followed)
        self._compilers = CompilerCalls(engine, children)

    async def answer(self, call: ProgramCall, caller: Caller) -> None:
        name = posixpath.basename(call.argv[0])
        if name != posixpath.basename(call.program):
            return
        if name == "git":
            await git_calls.answer(self._root, self._children, call, caller)
        elif name == "cmake" and self._configure and cmake_line.configures(call.argv):
            await self._configure(self._followed, call, caller)
        elif name == "cmake" and call.argv[1:2] == ["--install"]:
            self._children.install_calls.append((call.folder, [call.program, *call.argv[1:]]))
        elif not await self._probes.answer(call, caller):
            await self._compilers.answer(call, caller)
