"""Builds each framework for real, tries its wheel, and keeps what a replay needs.

Orch's own caches let it go on where it stopped.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks.frameworks import record, tracing
from benchmarks.frameworks.checkout import CONFIG, Framework, commit
from benchmarks.frameworks.system import NAMES
from benchmarks.sheet import Sheet, fill
from orchestrator.errors import OrchError
from tests.support.driver import PROGRAM, run

_TRIALS = {
    "onnxruntime": """
import numpy, onnxruntime
from onnx import TensorProto, helper, numpy_helper
x, w = numpy.random.default_rng(0).normal(size=(2, 8, 8)).astype("float32")
layers = [("MatMul", ["x", "w"], ["a"]), ("Relu", ["a"], ["b"]), ("Softmax", ["b"], ["y"])]
ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [8, 8])] for name in "xy"]
nodes = [helper.make_node(*layer) for layer in layers]
graph = helper.make_graph(nodes, "g", *ends, [numpy_helper.from_array(w, "w")])
model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
(y,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
powers = numpy.exp(numpy.maximum(x @ w, 0))
error = abs(y - powers / powers.sum(1, keepdims=True)).max()
assert error < 1e-5, error
print(f"a model's output is within {error:.0e} of NumPy's")
""",
    "pytorch": """
import torch
torch.manual_seed(0)
x = torch.rand(256, 2) * 2 - 1
y = (x[:, 0] * x[:, 1] > 0).long()
net = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2))
optimizer, losses = torch.optim.Adam(net.parameters(), lr=0.05), []
for _ in range(200):
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(net(x), y)
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
assert losses[-1] < losses[0] / 5, losses
print(f"a network's loss falls from {losses[0]:.2f} to {losses[-1]:.2f}")
""",
}
_FOR_TRIALS = {"onnxruntime": ["onnx"], "pytorch": ["numpy"]}


def submit(framework: Framework) -> Any:
    """The summary. Its progress goes to the terminal."""
    argv = [str(PROGRAM), "submit", str(framework.folder), "--config", CONFIG, "--keep-going", "--json"]
    done = subprocess.run(argv, env=framework.cluster.variables, stdout=subprocess.PIPE)
    if done.returncode:
        raise OrchError(f"{framework.name} does not build")
    return json.loads(done.stdout)


def try_wheel(name: str, summary: Any) -> str:
    (wheel,) = (each["path"] for each in summary["artifacts"])
    with tempfile.TemporaryDirectory() as folder:
        run([sys.executable, "-m", "venv", "venv"], Path(folder))
        return try_package(name, Path(folder, "venv"), wheel)


def try_package(name: str, venv: Path, *wheels: str) -> str:
    run([venv / "bin/pip", "install", "--quiet", "--no-compile", *wheels, *_FOR_TRIALS[name]], venv)
    return run([venv / "bin/python", "-c", _TRIALS[name]], venv).strip()


def _measured_submit(sheet: Sheet, framework: Framework) -> Any:
    """The tools' CPU time is all that the machine has spent outside Orch's own processes."""
    daemon, log = framework.cluster.daemon(), framework.cluster.home / "cluster/log"
    own = [daemon, *daemon.children()]

    def tools() -> float:
        return tracing.busy_seconds() - sum(sum(each.cpu_times()[:2]) for each in (*own, psutil.Process()))

    before = tools()
    with tracing.measured(daemon, log.read_text) as cost:
        summary = submit(framework)
    spent = tools() - before - cost.strace.total() / 1000
    cost.tell(sheet)
    sheet.row("the tools", f"{spent:.0f} s of CPU")
    if not summary["steps"]["compile"]["current"] and not summary["steps"]["compile"]["cached"]:
        sheet.at_most("the tracer, against the tools", [100 * cost.seconds / spent], 3, "%")
    return summary


def _after_a_commit(sheet: Sheet, framework: Framework) -> None:
    """Its commit's id stands in a header that most sources include."""
    found = run(["git", "grep", "-l", "ORT_BUILD_INFO", "--", "onnxruntime/*.cc"], framework.folder)
    commit(framework.folder)
    summary = submit(framework)
    attempts = framework.cluster.run("logs", summary["id"], "--json").json
    ran = {each["step"] for each in attempts if (each["stage"], each["outcome"]) == ("compile", "ran")}
    hits, users = summary["cache"]["sccache_hits"], set(found.split())
    sheet.row(
        "after an empty commit", f"{len(ran)} compiled, {len(users)} use the id, {hits} hits", ran == users
    )


def _develop(sheet: Sheet, framework: Framework) -> None:
    """ONNX Runtime's own list of providers gets one more."""
    folder, source = framework.folder, "onnxruntime/core/providers/get_execution_providers.cc"
    with tempfile.TemporaryDirectory() as venv:
        run([sys.executable, "-m", "venv", venv], folder)
        variables = framework.cluster.variables | {"PATH": f"{venv}/bin:{os.environ['PATH']}"}
        develop = partial(run, [PROGRAM, "develop", "--config", CONFIG], folder, variables=variables)
        develop()
        try:
            run(["sed", "-i", 's/{kCpuExecutionProvider, true}/{"Edited", false}, &/', source], folder)
            develop()
            run(["sh", "-c", "echo EDITED = 1 >> onnxruntime/__init__.py"], folder)
            question = "import onnxruntime as o; print('Edited' in o.get_all_providers(), o.EDITED)"
            answer = run([f"{venv}/bin/python", "-c", question], folder).strip()
        finally:
            run(["git", "checkout", "--", source, "onnxruntime/__init__.py"], folder)
    sheet.row("edits, in a new Python", answer, answer == "True 1")


def measure(sheet: Sheet) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", choices=[*NAMES, []], help=" or ".join(NAMES))
    parser.add_argument("--record", action="store_true", help="replace the times that the repository holds")
    asked = parser.parse_args()
    for framework in map(Framework, asked.names or NAMES):
        print(framework.name)
        framework.configure()
        with framework.cluster:
            summary = _measured_submit(sheet, framework)
            sheet.row(
                "compiles", ", ".join(f"{n} {what}" for what, n in summary["steps"]["compile"].items() if n)
            )
            sheet.row("its wheel", try_wheel(framework.name, summary))
            errors = (framework.cluster.home / "cluster/log").read_text().count('"level": "error"')
            sheet.row("errors in the cluster's log", str(errors), not errors)
            record.keep(framework, summary["id"], with_times=asked.record)
            shutil.copyfile(summary["artifacts"][0]["path"], framework.real_wheel)
            if framework.name == "onnxruntime":
                _develop(sheet, framework)
                _after_a_commit(sheet, framework)


if __name__ == "__main__":
    sys.exit(fill(measure))
