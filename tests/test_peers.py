"""Each protocol against DCMTK or Orthanc."""

import subprocess

import pytest
import requests
from pydicom import uid

from retigon_node.errors import PeerError
from retigon_node.findings import Outcome
from tests.rig.basics import LOOPBACK, certificate, free_port, is_listening, run, tool, wait_for
from tests.rig.photographs import blurred, content, encoded, photograph, picture, retina, saved, uncompressed
from tests.rig.servers import on_loopback

TOKEN = "0123456789abcdef"


def test_storescu_to_the_node_to_orthanc(new_node, orthanc, database_url, tmp_path):
    node = new_node(destinations=[orthanc.destination()], database_url=database_url).start()
    assert all(check["ok"] for check in node.json("check", code=0))
    sources = [
        photograph(),
        photograph(blurred(), PatientID="SECOND", SOPClassUID=uid.VLPhotographicImageStorage),
        uncompressed(picture(1, "R"), SOPClassUID=uid.SecondaryCaptureImageStorage, ImageLaterality="R"),
    ]
    files = [saved(source, tmp_path / f"{number}.dcm") for number, source in enumerate(sources)]
    run(tool("storescu"), "-R", "-xy", "-aet", "CAMERA", "-aec", "RETIGON", LOOPBACK, node.port, *files)
    wait_for(lambda: orthanc.count() == 6)
    reports = [orthanc.objects(StudyInstanceUID=one.StudyInstanceUID, Modality="SR")[0] for one in sources]
    assert [content(report)["outcome"] for report in reports] == ["no_glaucoma", "ungradable", "no_glaucoma"]
    assert content(reports[0])["122157"] == node.json("cases", "show", "1")["probability"]
    assert [entry["case"] for entry in node.json("review", "list")] == [2]
    assert node.stop() == 0


def test_a_running_node_loads_the_jpeg_lossless_decoder_when_it_needs_it(node, tmp_path):
    run(
        tool("dcmcjpeg"),
        "+e1",
        saved(uncompressed(retina()), tmp_path / "raw"),
        file := tmp_path / "lossless",
    )
    node.start()
    run(tool("storescu"), "-xs", "-R", "-aet", "CAMERA", "-aec", "RETIGON", LOOPBACK, node.port, file)
    assert wait_for(lambda: node.sql("SELECT outcome FROM analyses")) == [("no_glaucoma",)]
    [(path,)] = node.sql("SELECT path FROM instances")
    assert uid.JPEGLosslessSV1.encode() in (node.settings.data_dir / path).read_bytes()


def test_what_orthanc_forwards_back_is_acknowledged_and_dropped(new_node, orthanc):
    senders = [{"ae_title": "PACS", "host": LOOPBACK}]
    node = new_node(
        destinations=[orthanc.destination(send=["sr", "image", "pdf", "rejection"])], senders=senders
    )
    orthanc.knows("RETIGON", node.listen().port)
    node.work(photograph())
    node.settle()
    node.cli("cases", "withdraw", "1", "--reason", "Wrong patient")
    node.settle()
    assert {one.Modality for one in orthanc.objects()} == {"SR", "OT", "DOC", "KO"}
    [patient] = orthanc.call("GET", "/patients").json()
    change = {"Replace": {"PatientID": "OTHER"}, "Force": True}
    moved = orthanc.call("POST", f"/patients/{patient}/modify", json=change).json()["ID"]
    assert (
        orthanc.call("POST", "/modalities/RETIGON/store", json=[patient, moved]).json()[
            "FailedInstancesCount"
        ]
        == 0
    )
    assert (len(node.sql("SELECT id FROM cases")), node.sql("SELECT reason FROM refusals")) == (1, [])
    theirs = orthanc.objects(Modality="SR")[0]
    theirs.Manufacturer = theirs.ManufacturerModelName = "Another"
    assert node.send(theirs, title="PACS") == [0xC000]


def test_orthanc_commits_on_a_new_association(new_node, orthanc):
    node = new_node(destinations=[orthanc.destination(commitment=True, send=["sr", "original"])])
    orthanc.knows("RETIGON", node.port)
    node.start().send(photograph())
    wait_for(lambda: len(node.sql("SELECT id FROM events WHERE action = 'committed'")) == 2)
    assert node.sql("SELECT DISTINCT state FROM deliveries") == [("delivered",)]


def test_what_orthanc_has_lost_is_sent_again(new_node, orthanc):
    node = new_node(destinations=[orthanc.destination(commitment=True)]).listen()
    orthanc.knows("RETIGON", node.port)
    node.work(photograph())
    node.deliver()
    orthanc.call("DELETE", f"/instances/{orthanc.call('GET', '/instances').json()[0]}")
    node.couriers[0].ask_commitment(busy=False)
    wait_for(lambda: sorted(node.sql("SELECT state FROM deliveries")) == [("delivered",), ("waiting",)])
    node.deliver()
    assert orthanc.count() == 2


def test_delivery_by_stow_rs(new_node, orthanc):
    web = {"name": "web", "url": f"{orthanc.url}/dicom-web", "send": ["sr", "image", "original"]}
    node = new_node(destinations=[web])
    assert all(check["ok"] for check in node.json("check"))
    node.work(source := photograph())
    node.deliver()
    found = orthanc.objects(StudyInstanceUID=source.StudyInstanceUID)
    assert sorted(one.Modality for one in found) == ["OP", "OT", "SR"]
    assert node.sql("SELECT DISTINCT state FROM deliveries") == [("delivered",)]


def test_a_wrong_stow_rs_url_delivers_nothing_and_loses_nothing(new_node, orthanc):
    node = new_node(destinations=[{"name": "web", "url": f"{orthanc.url}/wrong"}])
    node.work(photograph())
    with pytest.raises(PeerError, match="check url"):
        node.deliver()
    assert node.sql("SELECT DISTINCT state FROM deliveries") == [("waiting",)]


def test_intake_by_stow_rs_needs_the_token(new_node, orthanc):
    node = new_node(senders=[{"ae_title": "PACS", "host": LOOPBACK, "token": TOKEN}]).start("web")
    resources = {"Resources": [orthanc.put(photograph()), orthanc.put(photograph())]}

    def forward(token):
        server = {"Url": f"{node.url}/dicomweb/", "HttpHeaders": {"Authorization": f"Bearer {token}"}}
        orthanc.call("PUT", "/dicom-web/servers/node", json=server)
        orthanc.call("POST", "/dicom-web/servers/node/stow", json=resources)

    with pytest.raises(requests.HTTPError):
        forward("wrong")
    assert node.status()["cases"]["queued"] == 0
    forward(TOKEN)
    assert node.status()["cases"]["queued"] == 2


def test_delivery_over_tls_checks_the_archives_certificate(new_node, tmp_path, stack):
    own, archive = certificate(tmp_path, "node"), certificate(tmp_path, "archive")
    (received := tmp_path / "received").mkdir()
    tls, port = ["+tls", archive["key"], archive["certificate"], "+cf", own["certificate"]], free_port()
    command = [tool("storescp"), *tls, "+xa", "-od", received, str(port)]
    stack.callback(stack.enter_context(subprocess.Popen(command, env=on_loopback(tmp_path))).kill)
    wait_for(lambda: is_listening(port))
    destination = {"name": "pacs", "ae_title": "PACS", "host": LOOPBACK, "port": port}
    node = new_node(destinations=[destination | {"tls": own | {"ca": own["certificate"]}}])
    node.work(photograph())
    with pytest.raises(PeerError, match="certificate"):
        node.deliver()
    node.configure(destinations=[destination | {"tls": own | {"ca": archive["certificate"]}}])
    node.deliver()
    assert len(list(received.iterdir())) == 2


@pytest.mark.parametrize("by_move", [False, True], ids=["C-GET", "C-MOVE"])
def test_backfill_is_silent_and_resumable(new_node, orthanc, by_move):
    node, port = new_node(destinations=[orthanc.destination()]), free_port()
    orthanc.knows("RETIGON", node.port)
    orthanc.knows("BACKFILL", port)
    for number, date in enumerate(["20250301", "20250302", "20250302", "20260101"]):
        orthanc.put(photograph(number, StudyDate=date, PatientID=f"P{number}"))
    orthanc.put(photograph(StudyDate="20250301", Modality="CT", SOPClassUID=uid.CTImageStorage))
    how = ["--move-to", f"BACKFILL:{port}"] * by_move
    command = ["backfill", "--since", "2025-03-01", "--until", "2025-03-05", *how]
    assert node.json(*command, "--dry-run", code=0)["series_found"] == 3
    assert node.status()["cases"]["queued"] == 0
    assert node.json(*command, code=0)["photographs_retrieved"] == 3
    assert node.json(*command, code=0)["series_done_before"] == 3
    assert node.json("backfill", "--patient", "P3", *how, code=0)["photographs_retrieved"] == 1
    node.work()
    node.deliver()
    assert (orthanc.count(), node.status()["silent"]) == (5, 4)
    node.cli("release", "--patient", "P3")
    node.work()
    node.deliver()
    assert len(orthanc.objects(PatientID="P3")) == 3


def test_backfill_says_when_the_archive_will_not_answer(new_node, orthanc):
    node = new_node(destinations=[orthanc.destination()])
    assert "pacs" in node.cli("backfill", "--patient", "P1", code=1).stderr


def test_import_reads_dcmtks_dicomdir_and_plain_folders(node, tmp_path):
    disc = tmp_path / "disc"
    for number in (1, 2):
        keys = {"StudyID": "1", "SeriesNumber": 1, "InstanceNumber": number, "AccessionNumber": "A"}
        saved(uncompressed(picture(number), **keys), disc / "DATA" / f"IM{number}")
    run(tool("dcmmkdir"), "+r", "DATA", cwd=disc)
    (disc / "DATA").rename(disc / "data")
    assert node.json("import", disc / "DICOMDIR", code=0)["queued"] == 2
    (disc / "README.txt").write_text("no photograph")
    (disc / "damaged.dcm").write_bytes(encoded(photograph())[:400])
    counts = node.json("import", disc, code=1)
    assert counts == {"queued": 0, "already_known": 2, "not_photographs": 2, "failed": 1}
    node.work()
    assert node.case(2).result.outcome is Outcome.NO_GLAUCOMA
