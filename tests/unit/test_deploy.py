"""The files in deploy/, each under its own tool's check. Nothing is started."""

import json
import os
import re
import shutil
import stat
import subprocess

import kubernetes_validate
import yaml

from tests.support.driver import PROGRAM
from tests.support.project import ROOT, run

DEPLOY = ROOT / "deploy"


def test_compose_has_no_default_secret_and_up_makes_them_once(tmp_path):
    """`docker` is a stand-in, which has the real Compose print the stack in place of starting it."""
    deploy = shutil.copytree(DEPLOY, tmp_path / "deploy", ignore=shutil.ignore_patterns(".env"))
    bare = subprocess.run(
        ["docker-compose", "config"],
        cwd=deploy,
        env={"PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
    )
    assert (bare.returncode != 0, "run deploy/up" in bare.stderr) == (True, True)
    (tmp_path / "docker").write_text(
        "#!/bin/sh\ndocker-compose -f compose.yaml -f compose.gpu.yaml config --format json > stack\n"
    )
    (tmp_path / "docker").chmod(0o755)
    first, second = (run(deploy / "up", PATH=f"{tmp_path}:{os.environ['PATH']}") for _ in range(2))
    secrets = dict(line.split("=") for line in (deploy / ".env").read_text().split())
    assert (first, len(set(secrets.values())), stat.S_IMODE((deploy / ".env").stat().st_mode)) == (
        second,
        4,
        0o600,
    )
    services = json.loads((deploy / "stack").read_text())["services"]
    assert services.keys() == {
        "broker",
        "cache",
        "coordinator",
        "worker-cpu",
        "worker-cuda",
        "prometheus",
        "grafana",
    }
    assert secrets["CACHE_PASSWORD"] in services["cache"]["command"]
    assert not any(each.get("privileged") or each.get("cap_add") for each in services.values())
    assert "unconfined" not in json.dumps(services)
    files = ("-f", "compose.yaml", "-f", "compose.sandbox.yaml")
    assert run("docker-compose", *files, "config", cwd=deploy).count("seccomp=unconfined") >= 3
    targets = {each["build"]["target"] for each in services.values() if "build" in each}
    assert targets <= set(re.findall(r" AS (\S+)", (ROOT / "Dockerfile").read_text()))


def test_the_manifests_fit_kubernetes_schema():
    listed = yaml.safe_load((DEPLOY / "kubernetes/kustomization.yaml").read_text())
    texts = [(DEPLOY / "kubernetes" / name).read_text() for name in listed["resources"]]
    objects = [each for text in texts for each in yaml.safe_load_all(text)]
    assert len(objects) == 6
    for each in objects:
        kubernetes_validate.validate(each, "1.33", strict=True)
    assert not re.search("Unconfined|Unmasked|privileged", "".join(texts))
    assert set(re.findall(r"image: (\S+)", "".join(texts))) == {each["name"] for each in listed["images"]}


def test_systemd_accepts_the_units():
    installed = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--tmpfs",
        "/usr/local/bin",
        "--ro-bind",
        PROGRAM,
        "/usr/local/bin/orch",
    ]
    units = sorted((DEPLOY / "systemd").glob("*.service"))
    done = subprocess.run([*installed, "systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (len(units), done.returncode, "orch-" in done.stderr) == (2, 0, False), done.stderr


def test_actionlint_accepts_the_workflows(tmp_path):
    workflows = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)
    assert len(workflows) == 3
    for number, text in enumerate(workflows):
        (tmp_path / f"{number}.yaml").write_text(text)
        run("actionlint", f"{number}.yaml", cwd=tmp_path)


def test_the_alert_rules_pass_their_own_tests():
    folder = DEPLOY / "prometheus"
    assert "SUCCESS" in run("promtool", "test", "rules", folder / "alerts_test.yml")
    for name in re.findall(r"alert: (\w+)", (folder / "alerts.yml").read_text()):
        assert name in (folder / "alerts_test.yml").read_text()
