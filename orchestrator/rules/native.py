"""Replaces `native`, which would mean something else on each machine, with one stated target."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from orchestrator.errors import UsageError
from orchestrator.wire.messages import BuildRequest, Worker

CPU_FLAG = re.compile(r"-m(arch|tune|cpu)=native")
_ARCH = ("-arch", "--gpu-architecture")


def architectures(workers: Sequence[Worker]) -> list[str]:
    if found := sorted({name for worker in workers for name in worker.architectures}, key=int):
        return found
    raise UsageError(
        "the CUDA architecture is `native`, and no worker has a GPU to take it from",
        'Name the architectures, as in cuda-archs = ["80", "90"] in orch.toml, or start a worker with a GPU.',
    )


def in_request(request: BuildRequest, workers: Sequence[Worker]) -> tuple[BuildRequest, str]:
    """Also returns what to tell the user, if anything was replaced."""
    defines, variables = dict(request.defines), dict(request.environment.variables)
    stated = ""
    for table, wanted in ((defines, "CMAKE_CUDA_ARCHITECTURES"), (variables, "CUDAARCHS")):
        for name, value in table.items():
            if name.partition(":")[0] == wanted and value == "native":
                table[name] = stated = ";".join(f"{number}-real" for number in architectures(workers))
    environment = replace(request.environment, variables=variables)
    note = f"The CUDA architecture `native` is {stated}, from the workers' devices." if stated else ""
    return replace(request, defines=defines, environment=environment), note


def in_nvcc_arguments(words: Sequence[str], workers: Callable[[], Sequence[Worker]]) -> list[str]:
    result: list[str] = []
    for word in words:
        apart = word == "native" and bool(result) and result[-1] in _ARCH
        if apart or (word.endswith("=native") and word.partition("=")[0] in _ARCH):
            codes = [
                f"-gencode=arch=compute_{number},code=sm_{number}" for number in architectures(workers())
            ]
            result[len(result) - apart :] = codes
        else:
            result.append(word)
    return result
