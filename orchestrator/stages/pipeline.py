"""A build from start to end, once its tree is in the workspace."""

from collections.abc import Callable

from orchestrator.errors import OrchError
from orchestrator.stages.building import Building
from orchestrator.stages.collect import collect
from orchestrator.stages.configure import Configure, cache_value
from orchestrator.stages.context import Context
from orchestrator.stages.steps import Steps
from orchestrator.wire.messages import Artifact

_MAX_PASSES = 8


async def build(context: Context, check_out_git: Callable[[bool], None]) -> list[Artifact]:
    manifest = await Configure(context, check_out_git).run()
    context.project = cache_value(context, "CMAKE_PROJECT_NAME")
    if context.request.cuda and not any(
        path.endswith(".cu") for step in manifest.steps for path in step.inputs
    ):
        context.recorder.note(
            f"{context.request.config} is a CUDA config, but the project compiles no .cu file.", True
        )
    # The install step is Orch's own, after the build: the project's would write outside the workspace.
    targets = [("all" if name == "install" else name) for name in context.request.targets]
    closure = manifest.graph.closure(targets or manifest.graph.defaults)
    building = Building(context, manifest)
    building.rewind.forget_unwanted(closure)
    # One pass is enough unless a generator turns out to write what a step, already settled, had read.
    for _ in range(_MAX_PASSES):
        steps = Steps(building, closure)
        if not await context.run_graph(steps):
            raise _summarised(steps.failures)
        if not (overtaken := await steps.overtaken()):
            return await collect(building)
    raise OrchError(f"generators keep rewriting what {overtaken} reads", "Declare the missing dependencies.")


def _summarised(failures: list[OrchError]) -> OrchError:
    first, others = failures[0], len(failures) - 1
    cause = first.cause + (
        f", and {others} more {'step' if others == 1 else 'steps'} failed" if others else ""
    )
    return type(first)(cause, first.remedy or "`orch logs` shows the output and the exact command.")
