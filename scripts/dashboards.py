"""Write the Grafana dashboards in deploy/ or, with --check, fail if they are out of date."""

import argparse
import sys
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DashboardLinkType,
    DataSourceRef,
    FieldColorModeId,
)

FOLDER = Path(__file__).parents[1] / "deploy/grafana/dashboards"
SOURCE = DataSourceRef("prometheus", "${source}")
COMPILES = 'orch_steps_total{stage="compile", outcome=~"ran|cached"}'
HITS = 'orch_cache_hits_total{stage="compile"}'

Panel = stat.Panel | timeseries.Panel


def figure(title: str, query: str, unit: str = "short", decimals: int = 0) -> Panel:
    panel = stat.Panel().title(title).datasource(SOURCE).unit(unit).decimals(decimals).span(4).height(4)
    panel.color_scheme(dashboard.FieldColor().mode(FieldColorModeId.FIXED).fixed_color("text"))
    return panel.with_target(prometheus.Dataquery().ref_id("A").expr(query).instant())


def chart(title: str, unit: str, queries: dict[str, str], about: str = "", stacked: bool = False) -> Panel:
    """`queries` are by their legends."""
    panel = timeseries.Panel().title(title).description(about).datasource(SOURCE).unit(unit).min(0)
    legend = common.VizLegendOptions().show_legend(True).display_mode(kinds.LegendDisplayMode.LIST)
    panel.span(8).height(8).legend(legend.placement(kinds.LegendPlacement.BOTTOM))
    if stacked:
        panel.fill_opacity(40).stacking(common.StackingConfig().mode(kinds.StackingMode.NORMAL))
    for letter, (name, query) in zip("ABCD", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(letter).expr(query).legend_format(name))
    return panel


def total(series: str, by: str = "") -> str:
    """Over the time that the dashboard shows."""
    return f"sum by ({by}) (increase({series}[$__range]))"


def count(series: str, by: str = "") -> str:
    return f"sum by ({by}) (increase({series}[$__rate_interval]))"


def rate(series: str, by: str = "") -> str:
    return f"sum by ({by}) (rate({series}[$__rate_interval]))"


def quantile(share: float, histogram: str, by: str = "") -> str:
    return f"histogram_quantile({share}, {rate(f'{histogram}_seconds_bucket', f'le, {by}'.strip(', '))})"


def share(gauge: str, state: str, by: str) -> str:
    return f'sum by ({by}) ({gauge}{{state="{state}"}}) / (sum by ({by}) ({gauge}) > 0)'


def cluster() -> list[Panel]:
    compiling = 'orch_slots{pool=~"cpu|cuda"'
    return [
        figure("Workers ready", 'sum(orch_workers{state="ready"})'),
        figure("Their slots in use", f'sum({compiling}, state="used"}}) / sum({compiling}}})', "percentunit"),
        figure("Steps waiting", "sum(orch_queue_steps)"),
        figure("Builds running", 'sum(orch_active_builds{state="running"})'),
        figure("Workers lost", total("orch_lost_leases_total")),
        figure("Coordinator's free disk", 'sum(orch_disk_bytes{state="free"})', "bytes", 1),
        chart(
            "Steps waiting",
            "short",
            {"{{kind}}": "sum by (kind) (orch_queue_steps)"},
            "If they wait while that pool's slots or memory are all in use, it is too small.",
            stacked=True,
        ),
        chart(
            "Slots wanted",
            "short",
            {"{{kind}}": "sum by (kind) (orch_wanted_slots)"},
            "With so many, every ready step would run now. An autoscaler can follow it.",
        ),
        chart(
            "Wait for a slot, 90th percentile", "s", {"{{kind}}": quantile(0.9, "orch_queue_wait", "kind")}
        ),
        chart(
            "Workers",
            "short",
            {"{{pool}} {{state}}": "sum by (pool, state) (orch_workers) > 0"},
            stacked=True,
        ),
        chart("Slots in use", "percentunit", {"{{pool}}": share("orch_slots", "used", "pool")}),
        chart("Memory reserved", "percentunit", {"{{pool}}": share("orch_memory_bytes", "reserved", "pool")}),
        chart(
            "Faults",
            "short",
            {
                "workers lost": count("orch_lost_leases_total"),
                "jobs lost": count("orch_lost_jobs_total"),
                "ended for memory": count("orch_memory_kills_total"),
            },
            "Builds go on after each of these.",
        ),
        chart(
            "Jobs by worker",
            "ops",
            {"{{instance}}": rate("orch_worker_jobs_total", "instance")},
            stacked=True,
        ),
        chart(
            "Memory held, by worker",
            "percentunit",
            {"{{instance}}": share("orch_worker_memory_bytes", "used", "instance")},
            "At 90% a worker gives its youngest job back.",
        ),
        chart(
            "Disks",
            "percentunit",
            {
                "coordinator": share("orch_disk_bytes", "used", ""),
                "{{instance}}": share("orch_worker_disk_bytes", "used", "instance"),
            },
        ),
        chart(
            "Traffic at the coordinator",
            "Bps",
            {"{{kind}} {{direction}}": rate("orch_transferred_bytes_total", "kind, direction")},
        ),
        chart(
            "The coordinator's CPU",
            "percentunit",
            {"of one core": rate("orch_process_cpu_seconds_total")},
            "Near one core, more workers will not help.",
        ),
        chart("The coordinator's memory", "bytes", {"resident": "sum(orch_process_resident_memory_bytes)"}),
    ]


def builds() -> list[Panel]:
    ended, succeeded = total("orch_builds_total"), total('orch_builds_total{state="succeeded"}')
    return [
        figure("Builds", ended),
        figure("Succeeded", f"{succeeded} / {ended}", "percentunit"),
        figure("Mean build time", f"{total('orch_build_duration_seconds_sum')} / {ended}", "s", 1),
        figure("Compiles from a cache", f"{total(HITS)} / {total(COMPILES)}", "percentunit"),
        figure("Time saved", total("orch_cache_saved_seconds_total"), "s", 1),
        figure("Flaky generators", total("orch_flaky_steps_total")),
        chart(
            "Builds",
            "short",
            {"{{config}} {{state}}": f"{count('orch_builds_total', 'config, state')} > 0"},
            stacked=True,
        ),
        chart(
            "Build time",
            "s",
            {
                "median": quantile(0.5, "orch_build_duration"),
                "90th percentile": quantile(0.9, "orch_build_duration"),
            },
        ),
        chart(
            "Stage time, median",
            "s",
            {"{{stage}}": quantile(0.5, "orch_stage_duration", "stage")},
            "Stages overlap, so these do not add up.",
        ),
        chart(
            "Compiles by where they came from",
            "short",
            {"{{tier}}": count(HITS, "tier"), "compiled": count('orch_cache_misses_total{stage="compile"}')},
            "A build is counted when it ends.",
            stacked=True,
        ),
        chart(
            "Hit rate",
            "percentunit",
            {"{{tier}}": f"{rate(HITS, 'tier')} / scalar({rate(COMPILES)})"},
            stacked=True,
        ),
        chart(
            "Stored",
            "bytes",
            {
                "{{kind}}": "sum by (kind) (orch_store_bytes)",
                "cap: {{store}}": "sum by (store) (orch_store_cap_bytes)",
            },
        ),
        chart("Step time, 90th percentile", "s", {"{{stage}}": quantile(0.9, "orch_step_duration", "stage")}),
        chart(
            "Slots at work, by stage",
            "short",
            {"{{stage}}": rate("orch_step_duration_seconds_sum", "stage")},
            stacked=True,
        ),
        chart("Retries", "short", {"{{stage}}": count("orch_retries_total", "stage")}),
    ]


def render(name: str, title: str, panels: list[Panel]) -> str:
    board = dashboard.Dashboard(title).uid(f"orch-{name}").tags(["orch"]).refresh("30s").time("now-6h", "now")
    board.tooltip(DashboardCursorSync.CROSSHAIR)
    board.with_variable(dashboard.DatasourceVariable("source").label("Data source").type("prometheus"))
    board.link(
        dashboard.DashboardLink("Orch").type(DashboardLinkType.DASHBOARDS).tags(["orch"]).keep_time(True)
    )
    for number, panel in enumerate(panels, 1):
        board.with_panel(panel.id(number))
    return JSONEncoder(sort_keys=True, indent=1).encode(board.build()) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    for name, title, panels in (
        ("cluster", "Orch: cluster", cluster()),
        ("builds", "Orch: builds and cache", builds()),
    ):
        path, text = FOLDER / f"{name}.json", render(name, title, panels)
        if not check:
            path.write_text(text, "utf-8")
        elif path.read_text("utf-8") != text:
            sys.exit(f"error: {path} is out of date\nRun `make dashboards`.")


if __name__ == "__main__":
    main()
