"""A real Prometheus, with the configuration in deploy/, scrapes a build with a retry and a lost worker."""

import json
import re
import subprocess
import time
from urllib.parse import urlencode
from urllib.request import urlopen

from tests.support import servers
from tests.support.driver import Driver
from tests.support.machines import wait_until
from tests.support.project import ROOT, slow_sources

DEPLOY = ROOT / "deploy"


def prometheus(folder, metrics, port):
    config = (DEPLOY / "prometheus/prometheus.yml").read_text().replace("coordinator:7421", metrics)
    config = config.replace("15s", "1s").replace("alerts.yml", str(DEPLOY / "prometheus/alerts.yml"))
    (folder / "prometheus.yml").write_text(config)
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/series"]
    return servers.serving(["prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"], port)


def query(port, expression, since=None):
    """Each series' values."""
    asked = {"query": expression} | ({"start": since, "end": time.time(), "step": 1} if since else {})
    with urlopen(
        f"http://127.0.0.1:{port}/api/v1/query{'_range' * bool(since)}?{urlencode(asked)}"
    ) as answer:
        found = json.load(answer)["data"]["result"]
    return [[float(value) for _, value in each.get("values") or [each["value"]]] for each in found]


def scraped(port):
    try:
        return sum(value for (value,) in query(port, "up"))
    except OSError:  # It is still starting.
        return 0


def test_dashboards_have_data_and_counters_equal_the_summary(network, far_project, tmp_path):
    project, port, metrics = far_project, servers.free_port(), f"127.0.0.1:{servers.free_port()}"
    slow_sources(project, 9, seconds=1)
    project.append("CMakeLists.txt", "\nadd_custom_target(flaky ALL COMMAND sh ${CMAKE_SOURCE_DIR}/flaky.sh)")
    project.write("flaky.sh", "test $ORCH_ATTEMPT = 2")
    project.write("orch.toml", """[config.'a "quoted" name']\nextends = "cpu-linux"\n""")
    with prometheus(tmp_path, metrics, port):
        coordinator = network.coordinator("--metrics", metrics, isolated=False)
        victim, other = (network.worker(name, "--slots", "1") for name in ("victim", "other"))
        wait_until(lambda: scraped(port) == 3)
        began = time.time()
        project.orch("submit", "--detach", "--config", 'a "quoted" name')
        wait_until(lambda: network.workers()["victim"]["running"])
        victim.program().kill()
        build = project.orch("watch", "--json").json
        wait_until(lambda: query(port, "sum(orch_builds_total)") == [[1]])
        wait_until(
            lambda: (
                query(port, 'sum(orch_worker_jobs_total{instance="other"})') == [[build["workers"]["other"]]]
            )
        )

        assert (build["state"], build["steps"]["codegen"]["retries"]) == ("succeeded", 1)
        assert build["faults"]["lost"] > 0
        expected = {
            r'orch_builds_total{state="succeeded", config="a \"quoted\" name"}': 1,
            "orch_lost_jobs_total": build["faults"]["lost"],
            "orch_lost_leases_total": 1,
            "orch_memory_kills_total": build["faults"]["memory"],
            "orch_flaky_steps_total": len(build["flaky"]),
            'orch_cache_misses_total{stage="compile"}': build["cache"]["misses"],
            'orch_step_duration_seconds_count{stage="compile"}': build["steps"]["compile"]["ran"],
            "orch_build_duration_seconds_count": 1,
            "sum(orch_queue_steps) + sum(orch_running_steps) + sum(orch_active_builds)": 0,
            'sum(orch_slots{pool=~"cpu|cuda", state="free"})': 1,
        }
        for stage, counts in build["steps"].items():
            expected[f'orch_retries_total{{stage="{stage}"}}'] = counts.pop("retries")
            expected |= {
                f'orch_steps_total{{stage="{stage}", outcome="{name}"}}': counts[name] for name in counts
            }
        assert {name: query(port, name) for name in expected} == {
            name: [[each]] for name, each in expected.items()
        }
        assert query(port, "max(max_over_time(orch_queue_steps[10m]))")[0][0] > 1

        boards = [json.loads(path.read_text()) for path in (DEPLOY / "grafana/dashboards").iterdir()]
        expressions = [
            target["expr"] for board in boards for panel in board["panels"] for target in panel["targets"]
        ]
        assert len(expressions) > 30
        time.sleep(1)  # The range's last step must follow the last scrape.
        for expression in expressions:
            series = query(port, re.sub(r"\$__(rate_interval|range)", "10m", expression), since=began)
            assert any(value >= 0 for values in series for value in values), expression

    for path in ("metrics", "workers/other/metrics"):
        with urlopen(f"http://{metrics}/{path}") as answer:
            text = answer.read()
        checked = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
        assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")
        for name in re.findall(r"^# TYPE (\S+)", text.decode(), re.MULTILINE):
            assert name.startswith("orch_process_") or f"`{name}`" in (ROOT / "docs/metrics.md").read_text()

    lines = [json.loads(line) for line in coordinator.log.splitlines() if line.startswith("{")]
    lost = next(line for line in lines if line["level"] == "warning" and "step" in line)
    assert (lost["build"], lost["worker"], lost["step"][-2:]) == (build["id"], "victim", ".c")
    assert Driver(coordinator.folder / "home").run("health").status == 0
    assert Driver(other.folder / "home").run("health", "--json").json == {"serving": ["other"]}
    other.stop()
    assert Driver(other.folder / "home").run("health").status == 3
