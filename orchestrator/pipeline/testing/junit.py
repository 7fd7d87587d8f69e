"""The verdicts as JUnit's XML."""

import re
from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree

from orchestrator.pipeline.testing.verdict import State, Verdict

_NOT_XML = re.compile("\x1b\\[[0-9;]*[mK]|[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_TAIL_OF_A_PASS = 1024  # as in CTest's


def encode(suite: str, verdicts: Sequence[tuple[str, Verdict]]) -> bytes:
    counts = Counter(each.state for _, each in verdicts)
    top = ElementTree.Element(
        "testsuite",
        name=_text(suite),
        tests=str(len(verdicts)),
        failures=str(counts[State.FAILED]),
        skipped=str(counts[State.SKIPPED]),
        time=f"{sum(each.seconds for _, each in verdicts):.3f}",
    )
    for name, verdict in verdicts:
        name = _text(name)
        case = ElementTree.SubElement(
            top, "testcase", name=name, classname=name, time=f"{verdict.seconds:.3f}"
        )
        if verdict.state is not State.PASSED:
            kind = "failure" if verdict.state is State.FAILED else "skipped"
            ElementTree.SubElement(case, kind, message=_text(verdict.reason))
        output = verdict.output if verdict.state is State.FAILED else verdict.output[-_TAIL_OF_A_PASS:]
        ElementTree.SubElement(case, "system-out").text = _text(output)
    ElementTree.indent(top)
    return bytes(ElementTree.tostring(top, "utf-8", xml_declaration=True))


def _text(text: str) -> str:
    return _NOT_XML.sub("", text)
