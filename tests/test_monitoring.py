import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from retigon_node.store import cameras, health
from tests.rig.basics import run, tool, wait_for
from tests.rig.photographs import blurred, photograph, shot

PATIENT = {"PatientName": "Zebediah^Quux", "PatientID": "ID-77301", "PatientBirthDate": "19470523"}


def test_neither_logs_nor_metrics_hold_a_patient(node, pacs):
    node.configure(
        log_format="json",
        log_level="debug",
        pdf_quiet_seconds=0,
        destinations=[pacs.destination(send=["sr", "pdf"])],
    )
    pacs.answer = lambda event: 0xA900 if event.dataset.Modality == "SR" else 0
    untidy = PATIENT | {"PatientName": "Zebediah^Quux" * 9, "AccessionNumber": "Zebediah" * 4}
    sources = [photograph(stream, **untidy) for stream in (shot(), blurred(), shot(1)[:3000])]
    node.start().send(*sources, photograph(StudyInstanceUID="", **PATIENT))
    node.send(photograph(**PATIENT), title="STRANGER")
    node.get("/cases/Zebediah?name=Zebediah")
    wait_for(lambda: len(pacs.stored) == 3 and node.status()["destinations"][0]["failed"] == 3)
    metrics = node.get("/metrics").text
    assert node.stop() == 0
    events = [json.loads(line) for line in node.lines]
    assert [e["event"] for e in events if e.get("case") == 1][:2] == ["received", "finished"]
    assert {"association_requested", "associated"} <= {event["event"] for event in events}
    assert sources[0].SOPInstanceUID not in node.log
    assert not any(word in node.log + metrics for word in ("Zebediah", "77301", "19470523"))
    samples = [sample for family in text_string_to_metric_families(metrics) for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["retigon_outcomes", "ungradable"] == 2
    assert values["retigon_deliveries", "pacs", "failed"] == 3
    run(tool("promtool", "prometheus"), "check", "metrics", input=metrics)


def test_ready_means_that_every_role_is_running(node, new_node):
    node.start("web")
    assert (node.get("/healthz").status_code, node.get("/readyz").status_code) == (200, 503)
    new_node(data_dir=node.settings.data_dir).start("listener", "worker", "delivery")
    assert node.get("/readyz").status_code == 200


def test_live_results_are_tallied_by_camera(either):
    either.work(photograph(), photograph(blurred()), photograph(StationName="UNSURE"))
    cameras.tally(either.store)
    tallies = either.sql("SELECT camera, photographs, uncertain, ungradable FROM camera_days ORDER BY camera")
    assert tallies == [("DEMO", 2, 0, 1), ("UNSURE", 1, 1, 0)]
    assert [camera["new"] for camera in either.status()["cameras"]] == [True, True]


@pytest.mark.parametrize(
    ("this_week", "problem"),
    [
        ({}, None),
        ({"positive": 2}, None),
        ({"positive": 8}, "40% positive this week, against 5% before"),
        ({"ungradable": 6}, "30% ungradable this week"),
        ({"unfamiliarity": 2}, "against the model's"),
        (None, "no photograph for 7 days"),
    ],
)
def test_drift_is_raised_and_noise_is_not(node, this_week, problem):
    usual = {"photographs": 20, "positive": 1, "uncertain": 1, "ungradable": 1, "unfamiliarity": 1}
    with node.store.read() as db:
        today = int(health.now(db) // 86_400)
    for ago in range(7 * (this_week is None), 35):
        day = usual | (this_week if ago < 7 else {}) | {"day": today - ago, "camera": "ONE"}
        node.sql(f"INSERT INTO camera_days ({', '.join(day)}) VALUES (:{', :'.join(day)})", **day)
    raised = " ".join(said for said in node.status()["problems"] if said.startswith("Camera ONE"))
    assert problem in raised if problem else not raised
