"""The examples at the end of each command's help."""

import typer

_EXAMPLES = {
    "": {
        "orch submit": "Build the project in this folder",
        "orch submit --config gpu-linux": "With CUDA",
        "orch develop": "Install it as editable, and again after each edit",
        "orch test": "Run the tests that an edit concerns",
        "orch report": "See where the time went",
        "orch submit --help": "Each command has its own help",
    },
    "submit": {
        "orch submit --config gpu-linux": "With the project's CUDA switch on",
        "orch submit --target core -D WITH_TESTING=OFF": "One target, with a CMake option",
        "orch submit --python 3.11,3.12 --timeout 2h": "A wheel for each Python",
        "orch submit --dry-run": "What would run, where, and for how long",
        "orch submit --detach": "Then `orch watch` and `orch fetch`",
    },
    "develop": {"orch develop": "Into the active Python", "orch develop --watch": "Again at each save"},
    "test": {"orch test": "All of them", "orch test -R math --junit ../math.xml": "Some, with a report"},
    "run": {
        "orch run app -- --fast": "With arguments",
        "orch run app --config debug --gdb": "In the debugger",
    },
    "status": {"orch status": "This checkout's latest build", "orch status --json": "For a script"},
    "watch": {"orch watch": "This checkout's latest build"},
    "logs": {"orch logs": "This checkout's latest build", "orch logs --json": "With each attempt's memory"},
    "cancel": {"orch cancel": "The build that runs for this checkout"},
    "fetch": {
        "orch fetch --out ../result": "Into another folder",
        "orch fetch --path 'build/**/*.log'": "Also after a failure",
    },
    "shell": {"orch shell": "In this checkout's workspace", "orch shell -c 'ls CMakeFiles'": "One command"},
    "builds": {"orch builds --limit 5": "The last five"},
    "init": {"orch init": "For the project in this folder"},
    "report": {
        "orch report": "Into the folder of the artifacts",
        "orch report --out ../build.html --trace ../trace.json": "Perfetto opens the trace",
    },
    "explain": {"orch explain": "All causes", "orch explain config.h": "What this file made run"},
    "cache": {"orch cache stats": "Sizes and hit rates", "orch cache prune": "Apply the caps now"},
    "stats": {"orch cache stats": "Sizes and hit rates"},
    "prune": {"orch cache prune --size 10G --age 7d": "Tighter than the caps, once"},
    "export": {"orch cache export ~/orch.cache": "For a runner that starts empty"},
    "import_": {"orch cache import ~/orch.cache": "Before the first submit"},
    "coordinator": {
        "orch coordinator": "On port 7420, with its own Redis",
        "orch coordinator --metrics 0.0.0.0:7421": "With a port for Prometheus",
    },
    "worker": {"orch worker --coordinator build-1:7420 --memory 32G": "With ORCH_TOKEN set"},
    "workers": {"orch workers --json": "For a script"},
    "drain": {"orch workers drain gpu-1": "Before that machine is upgraded"},
    "token": {"orch token create alice": "For a person who builds", "orch token list": "Names and roles"},
    "create": {"orch token create dashboard --role view": "It can only look"},
    "listing": {"orch token list --json": "For a script"},
    "revoke": {"orch token revoke alice": "At once, with no restart"},
    "doctor": {"orch doctor": "This machine, and the cluster that it uses"},
    "health": {"orch health": "With the ORCH_HOME of the coordinator or worker"},
    "cluster": {"orch cluster --json": "For a script"},
    "stop": {"orch stop": "The next submit starts it again"},
}


def epilog(command: str) -> str:
    lines = _EXAMPLES[command]
    width = max(map(len, lines))
    return "\n".join(["\b", "Examples:", *(f"  {line:{width}}  # {what}" for line, what in lines.items())])


def attach(app: typer.Typer) -> None:
    for command in app.registered_commands:
        command.epilog = epilog(command.callback.__name__) if command.callback else None
    for group in app.registered_groups:
        if group.typer_instance:
            attach(group.typer_instance)
