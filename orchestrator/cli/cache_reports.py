"""Explanations and the caches' figures, for people."""

from pathlib import Path

from orchestrator.cli.summary import action_hits
from orchestrator.cli.terminal import counted, one_line, table
from orchestrator.units import duration, size
from orchestrator.wire.caches import Account, Cause, Explanation, Exported, Holding, Pruned, Stored
from orchestrator.wire.messages import STAGES, Build

_NOUNS = {"configure": "configure", "codegen": "generator", "compile": "compile", "link": "link"}
_OUTCOMES = {
    "current": "was current",
    "action-cache": "came from the action cache",
    "sccache": "missed the action cache and came from sccache, in {}",
    "ran": "ran for {}",
    "failed": "failed after {}",
}
_KINDS = ("blobs", "actions", "workspaces", "builds", "sources")
_CAUSES_SHOWN = 20


def of_explanation(build: Build, file: str, explanation: Explanation) -> str:
    lines = [f"build {build.id} ({one_line(build.config)}), {build.state}"]
    for account in explanation.steps:
        lines += _of_account(account)
    for cause in explanation.causes[:_CAUSES_SHOWN]:
        lines += _of_cause(cause)
    if rest := explanation.causes[_CAUSES_SHOWN:]:
        seconds = duration(sum(cause.seconds for cause in rest))
        lines.append(f"and {counted(len(rest), 'more cause')}, {seconds}: --json lists them")
    if len(lines) == 1:
        lines.append(f"No step ran because of {one_line(file)}." if file else "Nothing had to be built.")
    if not file and (hits := action_hits(build)):
        lines.append(f"{counted(hits, 'step')} came from the action cache.")
    return "\n".join(lines)


def _of_account(account: Account) -> list[str]:
    outcome = _OUTCOMES.get(account.outcome, account.outcome).format(duration(account.seconds))
    lines = [f"{account.stage} {account.step} {outcome}", *(f"  {cause}" for cause in account.causes)]
    lines += (f"  which goes back to: {root}" for root in account.roots if root not in account.causes)
    return list(map(one_line, lines))


def _of_cause(cause: Cause) -> list[str]:
    parts = []
    for stage in sorted(cause.steps, key=lambda stage: (stage != "compile", (*STAGES, stage).index(stage))):
        words = counted(cause.steps[stage], _NOUNS.get(stage, f"{stage} step"))
        if stage == "compile" and cause.all_of:
            words = f"all CUDA ({words})" if cause.all_of == "CUDA" else f"all {words}"
        parts.append(words)
    more = ", …" if sum(cause.steps.values()) > len(cause.examples) else ""
    lines = [
        f"{', '.join(parts)}, {duration(cause.seconds)}: {cause.text}",
        f"  {', '.join(cause.examples)}{more}",
    ]
    return list(map(one_line, lines))


def of_stats(stored: Stored) -> str:
    use, total = stored.use, sum(each.bytes for each in stored.kinds.values())
    compiles, links = use.action_hits + use.sccache_hits + use.misses, use.link_hits + use.link_misses
    keep = stored.keep_seconds
    age = f"{keep / 86_400:g} d" if keep >= 86_400 else duration(keep)
    entries = stored.sccache
    rows = [["KEPT", "COUNT", "SIZE", ""], *([*_row(kind, stored.kinds[kind]), ""] for kind in _KINDS)]
    rows.append(["in all", "", size(total), f"of {size(stored.cap)}; unused things go after {age}"])
    where = f"of {size(stored.sccache_cap)}, in {stored.sccache_store}"
    rows.append(
        [*_row("sccache", entries), where] if entries else ["sccache", "", "", "its store does not answer"]
    )
    rates = [
        ["compiles", _rate(use.action_hits + use.sccache_hits, compiles)],
        ["  action cache", _rate(use.action_hits, compiles)],
        ["  sccache", _rate(use.sccache_hits, compiles)],
        ["links", _rate(use.link_hits, links)],
        ["time saved", f"{duration(use.saved_seconds)}, added up over all slots"],
    ]
    return f"{table(rows)}\n\n{table(rates)}"


def of_pruned(pruned: Pruned, cap: int | None) -> str:
    gone = [
        _row(kind, each) for kind in (*_KINDS, "sccache") if (each := pruned.removed.get(kind)) and each.count
    ]
    lines = [table([["REMOVED", "COUNT", "SIZE"], *gone]) if gone else "Nothing was removed."]
    lines.append(f"The coordinator keeps {size(pruned.kept)}.")
    if cap is not None and pruned.kept > cap:
        lines.append("The files of running builds stay, and what this coordinator used in the last minute.")
    return "\n".join(lines)


def _row(kind: str, holding: Holding) -> list[str]:
    return [kind, f"{holding.count:,}", size(holding.bytes)]


def _rate(hits: int, total: int) -> str:
    return f"{counted(hits, 'hit')} of {total:,}" + (f" ({hits / total:.1%})" if total else "")


def of_exported(exported: Exported, file: Path) -> str:
    lines = [
        f"Exported {counted(exported.results, 'result')} to {one_line(str(file))} ({size(exported.bytes)})."
    ]
    if exported.too_large:
        lines.append(f"--size had no room for {exported.too_large:,} more.")
    if exported.private:
        lines.append(
            f"Left out {counted(exported.private, 'result')} that may hold a credential or an untracked file."
        )
        lines += (f"  {one_line(note)}" for note in exported.notes)
        lines.append("Commit or remove such a file, or drop the credential. Then submit with --clean.")
    return "\n".join(lines)
