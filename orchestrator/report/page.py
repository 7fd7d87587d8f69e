"""The report as one HTML page, which loads nothing and runs only its own script."""

import base64
import hashlib
import time
from functools import partial
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from orchestrator.report.findings import LISTED, Findings
from orchestrator.sandbox.symptoms import COLOUR
from orchestrator.units import duration, size
from orchestrator.wire.messages import STAGES

MARK = b'<meta name="generator" content="Orch">'
_BANDS = {"waiting": "waiting", "transfers": "transfers", "others": "other builds"}
_POLICY = "default-src 'none'; img-src data:"


def render(findings: Findings) -> str:
    template, style, script = (
        files(__package__).joinpath(name).read_text("utf-8")
        for name in ("page.html", "page.css", "timeline.js")
    )
    lanes = sorted({(span.attempt.worker, span.slot) for span in findings.spans})
    row_of = {lane: row for row, lane in enumerate(lanes)}
    critical = {span.attempt.id for span in findings.critical}
    bars = [
        [
            *(row_of[attempt.worker, span.slot], round(span.start, 3), round(span.end, 3)),
            *(attempt.step, attempt.stage, attempt.outcome, attempt.memory, int(attempt.id in critical)),
        ]
        for span in findings.spans
        for attempt in [span.attempt]
    ]
    kinds = [kind for kind in _BANDS if any(each.kind == kind for each in findings.stretches)]
    bars += (
        [
            len(lanes) + kinds.index(each.kind),
            round(each.start, 3),
            round(each.end, 3),
            each.text,
            each.kind,
            "",
            0,
            0,
        ]
        for each in findings.stretches
    )
    rows = [
        *([worker or "coordinator", slot] for worker, slot in lanes),
        *([_BANDS[kind], 0] for kind in kinds),
    ]
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        duration=duration, size=size, number="{:,}".format, plain=partial(COLOUR.sub, "")
    )
    return environment.from_string(template).render(
        found=findings,
        build=findings.build,
        submitted=time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(findings.build.submitted)),
        stages=STAGES,
        listed=LISTED,
        timeline={"lanes": rows, "bars": bars},
        style=style,
        script=script,
        policy=f"{_POLICY}; style-src {_allowed(style)}; script-src {_allowed(script)}",
    )


def _allowed(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
