import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from retigon_node.settings.load import load_settings
from retigon_node.store import cameras
from retigon_node.web import monitoring
from tests.rig.basics import run, tool
from tests.rig.photographs import photograph

DEPLOY = Path(__file__).parent.parent / "deploy"


def test_the_systemd_unit_is_valid_and_hardened(tmp_path):
    unit = tmp_path / "retigon.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/retigon", sys.prefix))
    analyze = tool("systemd-analyze", "systemd")
    assert "retigon.service" not in run(analyze, "verify", unit).stderr
    run(analyze, "security", "--offline=true", "--threshold=25", unit)
    assert re.search(
        r"^Environment=HOME=/var/lib/retigon$.*^StateDirectory=retigon$", unit.read_text(), re.M | re.S
    )


def test_compose_gives_the_node_a_valid_configuration(monkeypatch, tmp_path):
    given = {"DATABASE_PASSWORD": "a", "ORTHANC_PASSWORD": "b", "CAMERAS": "192.0.2.0/24", "TZ": "UTC"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    composed = run(tool("docker-compose", "docker-compose"), "-f", DEPLOY / "compose.yaml", "config").stdout
    for name, value in yaml.safe_load(composed)["services"]["node"]["environment"].items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("RETIGON_DATA_DIR", str(tmp_path))
    assert load_settings(None).senders[1].host == "192.0.2.0/24"


def test_the_kubernetes_manifests_build():
    if not shutil.which("kubectl"):
        pytest.skip("needs kubectl 1.21 or later")
    built = run("kubectl", "kustomize", DEPLOY / "kubernetes").stdout
    assert built.count("runAsNonRoot: true") == built.count("kind: Deployment") == 2


def test_the_kubernetes_configuration_is_valid():
    assert load_settings(DEPLOY / "kubernetes/retigon.toml").web.tls


def test_alerts_use_real_metrics_are_documented_and_fire(node, tmp_path):
    node.work(photograph())
    cameras.tally(node.store)
    rules, metrics = (DEPLOY / "alerts.yaml").read_text(), monitoring.metrics(node.store, node.settings)
    assert set(re.findall(r"retigon_\w+", rules)) <= set(re.findall(r"retigon_\w+", metrics.body.decode()))
    manual = (DEPLOY.parent / "docs/operations.md").read_text()
    assert re.findall(r"alert: (\w+)", rules) == re.findall(r"`(Retigon\w+)`", manual)
    down = {
        "exp_labels": {"destination": "pacs"},
        "exp_annotations": {"summary": "pacs is down, or refuses results."},
    }
    case = {
        "input_series": [{"series": 'retigon_destination_up{destination="pacs"}', "values": "1 0x20"}],
        "alert_rule_test": [
            {"alertname": "RetigonDestinationDown", "eval_time": time, "exp_alerts": alerts}
            for time, alerts in (("5m", []), ("15m", [down]))
        ],
        "interval": "1m",
    }
    (tmp_path / "test.json").write_text(
        json.dumps({"rule_files": [str(DEPLOY / "alerts.yaml")], "tests": [case]})
    )
    run(tool("promtool", "prometheus"), "test", "rules", tmp_path / "test.json")
