import threading

import pytest
from pydicom import uid
from pynetdicom import build_context, build_role
from pynetdicom.sop_class import StorageCommitmentPushModel, StorageCommitmentPushModelInstance

from retigon_node.dicom.build import item
from retigon_node.errors import PeerError
from retigon_node.store import deliveries
from retigon_node.store.deliveries import MAX_STRIKES
from tests.rig.basics import wait_for
from tests.rig.node import associate
from tests.rig.pacs import NATIVE, Pacs
from tests.rig.photographs import photograph, read


def states(node):
    return [state for (state,) in node.sql("SELECT state FROM deliveries ORDER BY id")]


def abort(event):
    event.assoc.abort()
    return 0xC000


def test_reports_wait_while_the_pacs_is_off_and_status_says_so(new_node, running):
    pacs = Pacs()
    node = new_node(destinations=[pacs.destination()]).start()
    assert node.send(photograph()) == [0]
    wait_for(lambda: (to := node.status()["destinations"][0])["error"] and to["waiting"] == 2)
    assert "2 objects waiting for pacs" in node.cli("status", code=1).stdout
    running(pacs)
    wait_for(lambda: states(node) == ["delivered"] * 2)
    assert "Nothing needs attention" in node.cli("status").stdout
    assert node.stop() == 0


def test_one_destination_that_hangs_does_not_delay_another(new_node, pacs, running):
    hanging, release = running(Pacs()), threading.Event()
    hanging.answer = lambda _: release.wait(60) and 0
    node = new_node(destinations=[hanging.destination(name="hangs"), pacs.destination()]).start()
    node.send(photograph(), photograph())
    wait_for(lambda: len(pacs.stored) == 4)
    assert not hanging.stored
    release.set()
    wait_for(lambda: len(hanging.stored) == 4)


@pytest.mark.parametrize("fault", ["out of resources", "abort", "silence"])
def test_a_failing_pacs_gets_the_same_bytes_for_as_long_as_it_takes(either, pacs, fault, monkeypatch):
    monkeypatch.setattr("retigon_node.dicom.network.ANSWER_SECONDS", 0.1 if fault == "silence" else 20)
    answers = {"out of resources": lambda _: 0xA700, "abort": abort}
    pacs.answer = answers.get(fault, lambda _: threading.Event().wait(0.3) or 0xA700)
    either.work(photograph())
    for _ in range(2 * MAX_STRIKES + 2):
        either.sql("UPDATE deliveries SET not_before = attempts")
        either.couriers[0].send_due()
    assert states(either) == ["waiting"] * 2
    pacs.answer = lambda _: 0
    wait_for(lambda: either.deliver() or states(either) == ["delivered"] * 2)
    assert len(set(pacs.offered)) == 2


def test_what_a_courier_holds_without_knowing_it_is_sent(either, pacs):
    either.work(photograph())
    with either.store.write() as db:  # As when the answer to this commit is lost.
        assert deliveries.claim(db, "courier", "pacs", deliveries.due(db, "pacs", "waiting", 9))
    either.deliver()
    assert states(either) == ["delivered"] * 2


def test_a_warning_counts_as_delivered(node, pacs):
    pacs.answer = lambda _: 0xB000
    node.work(photograph())
    node.deliver()
    assert states(node) == ["delivered"] * 2


def test_a_refusal_is_visible_and_requeue_revives_it(either, pacs):
    pacs.answer = lambda event: 0xA900 if event.dataset.Modality == "SR" else 0
    either.work(photograph())
    either.deliver()
    assert states(either) == ["failed", "delivered"]
    assert "refused with status A900" in either.cli("status", code=1).stdout
    assert [case["id"] for case in either.json("cases", "list", "--failed")] == [1]
    pacs.answer = lambda _: 0
    either.cli("requeue", "--failed")
    either.deliver()
    assert states(either) == ["delivered"] * 2
    assert pacs.offered[0] == pacs.stored[-1]


def test_a_refused_class_fails_alone_and_check_names_it(new_node, running):
    pacs = running(Pacs(without=[uid.ComprehensiveSRStorage]))
    node = new_node(destinations=[pacs.destination()])
    node.work(photograph())
    node.deliver()
    assert states(node) == ["failed", "delivered"]
    [failed] = [check for check in node.json("check", code=1) if not check["ok"]]
    assert "Comprehensive SR" in failed["detail"]


def test_an_object_that_always_makes_the_pacs_abort_fails_and_those_behind_it_go(either, pacs):
    pacs.answer = lambda event: abort(event) if pacs.offered[-1] == pacs.offered[0] else 0
    either.work(photograph(), photograph())
    for _ in range(MAX_STRIKES + 2):
        either.deliver()
    assert states(either) == ["failed", "delivered", "delivered", "delivered"]


def test_a_pacs_without_compression_gets_the_picture_uncompressed(new_node, running):
    pacs = running(Pacs(syntaxes=NATIVE[1:]))
    node = new_node(destinations=[pacs.destination()])
    node.work(photograph())
    node.deliver()
    report, picture = pacs.objects()
    assert report.file_meta.TransferSyntaxUID == uid.ImplicitVRLittleEndian
    assert (picture.PhotometricInterpretation, picture.pixel_array.shape) == ("RGB", (688, 1152, 3))


def test_each_destination_gets_its_own_kinds_and_the_original_is_unchanged(new_node, pacs, running):
    other = running(Pacs())
    archive = other.destination(name="archive", send=["original", "sr"], sr_class="enhanced")
    node = new_node(destinations=[pacs.destination(send=["image"]), archive])
    node.work(source := photograph(ImageComments="stays"))
    node.deliver()
    assert [found.Modality for found in pacs.objects()] == ["OT"]
    assert read(other.stored[0]) == source
    assert read(other.stored[1]).SOPClassUID == uid.EnhancedSRStorage


def answer_commitment(node, request, *, lost=0):
    roles = [build_role(StorageCommitmentPushModel, scp_role=True)]
    association = associate(
        node.port, [build_context(StorageCommitmentPushModel)], title="PACS", ext_neg=roles
    )
    asked = request.ReferencedSOPSequence
    report = item(
        TransactionUID=request.TransactionUID,
        FailedSOPSequence=asked[:lost],
        ReferencedSOPSequence=asked[lost:],
    )
    status, _ = association.send_n_event_report(
        report, 2 if lost else 1, StorageCommitmentPushModel, StorageCommitmentPushModelInstance
    )
    association.release()
    assert status.Status == 0


def test_commitment_is_asked_again_and_a_late_answer_counts(either, pacs):
    either.configure(destinations=[pacs.destination(commitment=True)])
    either.listen().work(photograph())
    for _ in range(2):
        either.deliver()
        either.couriers[0].ask_commitment(busy=False)
    assert (states(either), len(pacs.commitment_requests)) == (["uncommitted"] * 2, 2)
    answer_commitment(either, pacs.commitment_requests[0], lost=1)
    assert states(either) == ["waiting", "delivered"]
    either.deliver()
    assert pacs.stored[2] == pacs.stored[0]


def test_a_pacs_without_commitment_is_named(new_node, running):
    pacs = running(Pacs(without=[StorageCommitmentPushModel]))
    node = new_node(destinations=[pacs.destination(commitment=True)])
    node.work(photograph())
    node.deliver()
    with pytest.raises(PeerError, match="commitment = false"):
        node.couriers[0].ask_commitment(busy=False)
