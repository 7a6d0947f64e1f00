"""Learns from the node's own reports, when an archive forwards them back, whether it has copied them."""

import math
from datetime import datetime

from pydicom import Dataset

from retigon_node.chart.formats import PHOTOGRAPHS
from retigon_node.dicom.values import first_item, text
from retigon_node.headers import Header
from retigon_node.store import forgetting, queue, strays
from retigon_node.store.database import Store
from retigon_node.store.tables.chart import Priority

REST_OF_STUDY_SECONDS = 5


def _made_at(dataset: Dataset, header: Header) -> float:
    moment = f"{text(dataset, 'ContentDate')}T{text(dataset, 'ContentTime')}{header.time_zone}"
    try:
        return datetime.fromisoformat(moment).timestamp()
    except ValueError:
        return math.inf


def note_own_report(store: Store, dataset: Dataset, header: Header) -> None:
    if text(dataset, "Modality") not in ("SR", "DOC"):
        return
    source = dataset
    for keyword in ("CurrentRequestedProcedureEvidence", "ReferencedSeries", "ReferencedSOP"):
        source = first_item(source, f"{keyword}Sequence")
    with store.write() as db:
        if forgetting.is_forgotten(db, header, "", from_archive=True):
            return
        source_uid = text(source, "ReferencedSOPInstanceUID")
        for visit_id in strays.remember(db, header.reference, source_uid, _made_at(dataset, header)):
            queue.mark_changed(db, visit_id, PHOTOGRAPHS, Priority.LIVE, REST_OF_STUDY_SECONDS)
