"""What only a failed command's output can tell. No answer makes a result of its own."""

import re
import signal

# Each starts a line as only a tool does: a quoted line of source is indented, and a diagnostic has a place.
_KILLED = re.compile(
    r"^(?:[\w+./-]+: (?:fatal error: Killed signal terminated program|internal compiler error: Killed \("
    r"|error: unable to execute command: Killed|fatal error: \S+ terminated with signal 9\b"
    r"|out of memory allocating \d)"
    r"|nvcc error +: '.+' died due to (?:signal 9\b|status 0x0*89\b)"
    r"|sccache: Compiler? (?:terminated|killed) by signal 9\b|[\w+./-]+ terminated \(signal: 9\)"
    r"|virtual memory exhausted: |LLVM ERROR: out of memory|Killed$)",
    re.MULTILINE,
)
_DOWNLOAD = re.compile(
    r"Each download failed|error: downloading '|Failed to clone repository"
    r"|file DOWNLOAD (?:cannot|HASH mismatch)|^urllib\.error\.\w+|^fatal: unable to access '",
    re.MULTILINE,
)
_DIAGNOSTIC = re.compile(r"(?::\d+|\(\d+\)): (?:fatal |catastrophic )?error\b")
_REFUSAL = re.compile(
    r"undefined (?:reference|symbol)|cannot find -l|unable to find library"
    r"|(?i:(?:unrecognized|unknown|unsupported|invalid) (?:command.line |warning )?(?:option|argument))"
)
_SHORTAGE = re.compile(
    r"No space left|Cannot allocate|temporarily unavailable|Too many open|Input/output error"
)
COLOUR = re.compile(r"(\x1b\[[\d;]*[mK])")


def without_colours(output: str) -> str:
    return COLOUR.sub("", output)


def starved(status: int, output: str) -> bool:
    """The kernel kills the largest process, which is mostly a child of a driver that then exits with 1."""
    return status == 128 + signal.SIGKILL or bool(status and _KILLED.search(without_colours(output)))


def download_failed(output: str) -> bool:
    return bool(_DOWNLOAD.search(output))


def blames_source(output: str) -> bool:
    return "<inline asm>" not in output and bool(_DIAGNOSTIC.search(without_colours(output)))


def rejects_input(output: str) -> bool:
    """Whether a compiler or a linker would fail in that way again."""
    is_short = _SHORTAGE.search(output) or starved(1, output)
    return not is_short and (blames_source(output) or bool(_REFUSAL.search(output)))
