"""Backfill from archives that say less, or more, than the truth."""

from contextlib import closing

import pytest
from pynetdicom import AE, evt
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelGet as GET

from retigon_node.dicom.header import read_header
from retigon_node.errors import PeerError
from retigon_node.intake.backfill import Backfill, Series
from retigon_node.records import Kind, Result
from retigon_node.reports.document import Site
from retigon_node.reports.structured import structured_report
from tests.rig.basics import LOOPBACK, free_port
from tests.rig.photographs import jpeg, photograph, retina
from tests.rig.servers import Orthanc

SMALL, DAY = jpeg(retina(32)), "20270102"


def backfill(node, **options):
    return closing(
        Backfill(
            node.store, node.settings, node.settings.destinations[0], silent=True, move_to=None, **options
        )
    )


@pytest.mark.parametrize(
    ("listed", "sent", "failure"), [("4", 0, "0 of 4"), ("4", 3, "3 of 4"), ("", 0, "0 of 1"), ("2", 2, None)]
)
def test_a_series_is_done_only_when_all_of_it_has_come(new_node, stack, listed, sent, failure):
    def get(event):
        yield sent
        yield from ((0xFF00, photograph(SMALL)) for _ in range(sent))

    archive, port, source = AE("PACS"), free_port(), photograph(SMALL)
    archive.add_supported_context(GET)
    archive.add_supported_context(source.SOPClassUID, source.file_meta.TransferSyntaxUID, False, True)
    archive.start_server((LOOPBACK, port), block=False, evt_handlers=[(evt.EVT_C_GET, get)])
    stack.callback(archive.shutdown)
    node = new_node(destinations=[{"name": "pacs", "ae_title": "PACS", "host": LOOPBACK, "port": port}])
    with backfill(node) as job:
        count, said = job.retrieve(series := Series("1.1", "1.2", DAY, listed))
        assert (count, job.is_done(series)) == (sent, failure is None)
        assert failure in said if failure else said is None


def test_a_limit_on_answers_is_worked_around_or_named_and_reported_studies_can_be_skipped(
    new_node, running, tmp_path
):
    orthanc = running(Orthanc(tmp_path / "orthanc", LimitFindResults=3))
    node = new_node(destinations=[orthanc.destination()])
    orthanc.knows("RETIGON", node.port)
    times = ["000000", "0930", "093010", "093020.5", "100000", "12", "120000", "120000.25", "235959.9"]
    sources = [photograph(SMALL, StudyTime=time) for time in times]
    for source in sources:
        orthanc.put(source)
    report = structured_report(Kind.SR, Result(None), read_header(sources[0]), 0, Site("1.2", "Clinic"), [])
    orthanc.call("POST", "/instances", data=report.data)
    series = [source.SeriesInstanceUID for source in sources]
    with backfill(node) as job:
        assert sorted(found.uid for found in job.find(DAY, "", ["OP"])) == sorted(series)
    with backfill(node, skip_reported=True) as job:
        assert sorted(found.uid for found in job.find(DAY, "", ["OP"])) == sorted(series[1:])
        assert job.studies_skipped == 1
        for _ in range(4):
            orthanc.put(photograph(SMALL, StudyDate="20270103", StudyTime=""))
        with pytest.raises(PeerError, match=r"short after 3 matches.*LimitFindResults"):
            list(job.find("20270103", "", ["OP"]))
