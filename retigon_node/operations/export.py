"""Cases and decisions as CSV, in the columns that `evaluate`, `calibrate` and `train` read."""

import csv
import hmac
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO

from retigon_node.chart.standing import Photograph, Place, Standing
from retigon_node.findings import Eye
from retigon_node.reports import codes
from retigon_node.store.labels import Drawn
from retigon_node.store.visits import identity_key, visit_key
from retigon_node.text import calendar_date, local_time, person, spreadsheet_cell

FINDING = ("outcome", *codes.MEASUREMENTS, "reason", "model")
COLUMNS = ("case", "path", "patient", "visit", "eye", "source", "label", "selection", "high_myopia", *FINDING)
IDENTIFYING = (
    "patient_id", "issuer", "patient_name", "birth_date", "study_date", "accession_number", "study_uid",
    "sop_instance_uid", "frame", "signer", "signed_at", "comment",
)  # fmt: skip


def _row(standing: Standing, photograph: Photograph, secret: str, data_dir: Path) -> dict[str, Any]:
    def pseudonym(prefix: str, key: str) -> str:
        return prefix + hmac.new(secret.encode(), key.encode(), "sha256").hexdigest()[:16]

    case, finding, decision = photograph.case, photograph.result.finding, photograph.result.decision
    header = case.header.filed_under(standing.visit.identity)
    return {
        **vars(header),
        **(vars(finding) if finding else {}),
        "case": case.id,
        "path": str(data_dir / case.file.path) if case.file and not case.frame else None,
        "patient": pseudonym("p", identity_key(header.identity) or header.study_uid),
        "visit": pseudonym("v", header.study_uid if standing.visit.forgotten else visit_key(case.header)),
        "eye": None if header.eye is Eye.UNKNOWN else header.eye,
        "source": header.camera,
        "label": decision and decision.verdict,
        "selection": decision and decision.selection,
        "patient_name": person(header.patient_name),
        "birth_date": calendar_date(header.birth_date),
        "study_date": calendar_date(header.study_date),
        "frame": case.frame + 1,
        "signer": decision and person(decision.signer),
        "signed_at": decision and local_time(decision.signed_at),
        "comment": decision and decision.comment,
    }


def _blind(drawn: Drawn) -> dict[str, Any]:
    """It prevails over a signature, whose signer had the model's answer in view."""
    read = {"signer": drawn.reader, "signed_at": local_time(drawn.labelled_at or 0), "comment": None}
    return read | {"label": drawn.label, "selection": "random"}


def write_cases(
    found: Iterable[tuple[Standing, Photograph]],
    out: TextIO,
    secret: str,
    data_dir: Path,
    *,
    identified: bool,
    blind: Mapping[int, Drawn],
) -> int:
    """Each photograph once: withdrawn, replaced and held cases, and those with no result yet, are left out.

    Returns how many were written.
    """
    columns, count = (*COLUMNS, *IDENTIFYING) if identified else COLUMNS, 0
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(columns)
    for standing, photograph in found:
        if photograph.result.outcome and photograph.place not in (Place.REPLACED, Place.HELD):
            row = _row(standing, photograph, secret, data_dir)
            if drawn := blind.get(photograph.case.id):
                row |= _blind(drawn)
            writer.writerow([spreadsheet_cell(row.get(column)) for column in columns])
            count += 1
    return count
