"""The worklist as Unified Procedure Steps, over a socket."""

from datetime import datetime, timedelta, timezone

import pytest
from pynetdicom import build_context
from pynetdicom.sop_class import UnifiedProcedureStepPull as PULL
from pynetdicom.sop_class import UnifiedProcedureStepPush as PUSH
from pynetdicom.sop_class import UnifiedProcedureStepQuery as QUERY

from retigon_node.dicom.build import coded, item, pointer
from retigon_node.errors import RefusedError
from retigon_node.findings import Outcome
from tests.rig.node import associate
from tests.rig.photographs import photograph
from tests.rig.raw import bytes_of

MINE, THEIRS = "1.2.1", "1.2.2"


class Viewer:
    def __init__(self, node):
        self.association = associate(node.port, [build_context(PULL), build_context(QUERY)], title="VIEWER")
        [self.uid] = [step.SOPInstanceUID for step in self.find()]

    def find(self, model=PULL, **keys):
        query = item(**{"SOPInstanceUID": "", "ProcedureStepState": ""} | keys)
        *matches, (final, _) = self.association.send_c_find(query, model)
        assert final.Status == 0
        return [match for _, match in matches]

    def change(self, state, transaction=MINE):
        request = item(ProcedureStepState=state, TransactionUID=transaction)
        return self.association.send_n_action(request, 1, PUSH, self.uid, meta_uid=PULL)[0].Status

    def set(self, transaction=MINE, **changes):
        request = item(SpecificCharacterSet="ISO_IR 192", TransactionUID=transaction, **changes)
        return self.association.send_n_set(request, PUSH, self.uid, meta_uid=PULL)[0].Status

    def perform(self, name="", report=""):
        performed = item(
            PerformedProcedureStepStartDateTime="20270101090000",
            PerformedProcedureStepEndDateTime="20270101090100",
            PerformedStationNameCodeSequence=[coded("VIEWER", "99TEST", "Viewer")],
            PerformedWorkitemCodeSequence=[coded("110005", "DCM", "Interpretation")],
            ActualHumanPerformersSequence=[item(HumanPerformerName=name)],
            OutputInformationSequence=[item(ReferencedSOPSequence=[pointer("1.2", report)])],
        )
        return self.set(UnifiedProcedureStepPerformedProcedureSequence=[performed])


@pytest.fixture
def viewer(either, stack):
    either.listen().work(photograph(StationName="UNSURE", SOPInstanceUID="1.9"))
    viewer = Viewer(either)
    stack.callback(viewer.association.release)
    return viewer


def test_only_a_worklist_sender_can_query(node):
    association = associate(node.listen().port, [build_context(PULL)], title="CAMERA")
    assert not association.is_established


def test_queries_match_and_never_give_away_the_transaction(viewer):
    assert len(viewer.find(QUERY, PatientName="demo*", ScheduledProcedureStepStartDateTime="2020-")) == 1
    assert viewer.find(PatientID="OTHER") == viewer.find(ProcedureStepState="IN PROGRESS") == []
    viewer.change("IN PROGRESS")
    [found] = viewer.find(TransactionUID="", InputInformationSequence=[])
    assert found.InputInformationSequence[0].ReferencedSOPSequence[0].ReferencedSOPInstanceUID == "1.9"
    status, step = viewer.association.send_n_get([], PUSH, viewer.uid, meta_uid=PULL)
    assert (status.Status, step.ProcedureStepState, step.PatientID) == (0, "IN PROGRESS", "DEMO-1")
    assert not found.TransactionUID
    assert "TransactionUID" not in step


def test_each_key_that_sql_answers_matches_as_it_would_without(viewer):
    [step] = viewer.find(
        StudyInstanceUID="", ScheduledProcedureStepStartDateTime="", TimezoneOffsetFromUTC=""
    )
    opened = datetime.strptime(
        step.ScheduledProcedureStepStartDateTime + step.TimezoneOffsetFromUTC, "%Y%m%d%H%M%S%z"
    )

    def at(minutes, hours=-5, form="%Y%m%d%H%M%S%z"):
        return (
            (opened + timedelta(minutes=minutes)).astimezone(timezone(timedelta(hours=hours))).strftime(form)
        )

    for keyword, (matching, others) in {
        "SOPInstanceUID": ([viewer.uid, ["1.1", viewer.uid]], ["1.1"]),
        "StudyInstanceUID": ([step.StudyInstanceUID], ["1.1"]),
        "PatientID": (["DEMO-1", "DEMO-?", "*"], ["demo-1", "DEMO"]),
        "PatientName": (["DEMO^PATIENT", "*^P*"], ["Demo"]),
        "ScheduledProcedureStepPriority": (["HIGH", "H*"], ["LOW"]),
        "ProcedureStepState": (["SCHEDULED"], ["IN PROGRESS", "COMPLETED"]),
        "ScheduledProcedureStepStartDateTime": (
            [
                f"{at(-1)}-{at(1)}",
                f"{at(-1)}-",
                f"-{at(1, 9)}",
                at(0),
                at(0, form="%Y%m%d%z"),
                "00010101-99991231",
            ],
            [f"{at(1)}-{at(9)}", f"{at(1)}-", f"-{at(-1)}", at(1), "2001"],
        ),
    }.items():
        assert [len(viewer.find(**{keyword: value})) for value in matching] == [1] * len(matching), keyword
        assert [viewer.find(**{keyword: value}) for value in others] == [[]] * len(others), keyword
    minute = at(0, form="%Y%m%d%H%M")
    assert viewer.find(ScheduledProcedureStepStartDateTime=minute, TimezoneOffsetFromUTC="-0500")
    assert not viewer.find(ScheduledProcedureStepStartDateTime=minute, TimezoneOffsetFromUTC="-0400")
    [(status, _)] = viewer.association.send_c_find(item(ScheduledProcedureStepStartDateTime="today"), PULL)
    assert status.Status == 0xA900


def test_a_step_repeats_its_sources_identity_beside_any_performer(node, stack):
    source = photograph(StationName="UNSURE", SpecificCharacterSet="ISO_IR 100", PatientName="Müller")
    node.listen().work(source)
    stack.callback((viewer := Viewer(node)).association.release)
    viewer.change("IN PROGRESS")
    assert viewer.perform("Łucja") == 0
    keys = {"SpecificCharacterSet": "ISO_IR 192", "UnifiedProcedureStepPerformedProcedureSequence": []}
    [found] = viewer.find(PatientName="MÜL*", **keys)
    assert (bytes_of(found, "PatientName"), found.SpecificCharacterSet) == (b"M\xfcller", "ISO_IR 100")
    [performed] = found.UnifiedProcedureStepPerformedProcedureSequence
    assert performed.ActualHumanPerformersSequence[0].HumanPerformerName == "Łucja"


def test_the_standards_statuses(viewer):
    assert [viewer.change(state) for state in ("COMPLETED", "CANCELED", "SCHEDULED")] == [
        0xC310,
        0xC310,
        0xC303,
    ]
    assert viewer.perform() == 0xC310
    assert [viewer.change("IN PROGRESS"), viewer.change("IN PROGRESS", THEIRS)] == [0, 0xC302]
    assert [viewer.change("COMPLETED", THEIRS), viewer.set(THEIRS), viewer.set(PatientID="X")] == [
        0xC301,
        0xC301,
        0x106,
    ]
    assert [viewer.change("COMPLETED"), viewer.perform(), viewer.change("COMPLETED")] == [0xC304, 0, 0]
    assert [viewer.change("COMPLETED"), viewer.change("CANCELED"), viewer.perform()] == [
        0xB306,
        0xC300,
        0xC300,
    ]
    viewer.uid = "1.2.99"
    assert viewer.change("IN PROGRESS") == 0xC307


@pytest.mark.parametrize(
    ("name", "report", "ending", "waiting"),
    [
        ("Reader^Test", "1.7", "COMPLETED", 0),
        ("", "1.7", "COMPLETED", 1),
        ("Reader^Test", "1.9", "COMPLETED", 1),
        ("Reader^Test", "1.7", "CANCELED", 1),
    ],
)
def test_only_a_named_performers_own_report_closes_a_case(either, viewer, name, report, ending, waiting):
    assert [viewer.change("IN PROGRESS"), viewer.perform(name, report), viewer.change(ending)] == [0, 0, 0]
    assert len(viewer.find(ProcedureStepState="SCHEDULED")) == len(either.worklist()) == waiting
    assert either.case(1).result.decision is None


def test_the_page_and_ups_share_one_claim(either, viewer):
    viewer.change("IN PROGRESS")
    with pytest.raises(RefusedError, match="VIEWER"):
        either.sign(1, Outcome.NO_GLAUCOMA)
