"""Cases and decisions as CSV, in the columns that `evaluate`, `calibrate` and `train` read."""

import csv
import hmac
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from retigon_node.findings import Eye
from retigon_node.store.results import Case
from retigon_node.store.visits import patient_key, visit_key
from retigon_node.text import calendar_date, local_time, one_line, person

FINDING = ("outcome", "probability", "threshold", "uncertainty", "vcdr", "reason", "model")
COLUMNS = ("case", "path", "patient", "visit", "eye", "source", "label", "selection", "high_myopia", *FINDING)
IDENTIFYING = (
    "patient_id", "issuer", "patient_name", "birth_date", "study_date", "accession_number", "study_uid",
    "sop_instance_uid", "frame", "signer", "signed_at", "comment",
)  # fmt: skip


def _as_text(value: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    if not isinstance(value, str):
        return int(value) if isinstance(value, bool) else value
    text = one_line(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _row(case: Case, secret: str, data_dir: Path) -> dict[str, Any]:
    def pseudonym(prefix: str, key: str) -> str:
        return prefix + hmac.new(secret.encode(), key.encode(), "sha256").hexdigest()[:16]

    header, finding, decision = case.header, case.result.finding, case.result.decision
    return {
        **vars(header),
        **(vars(finding) if finding else {}),
        "case": case.id,
        "path": str(data_dir / case.file.path) if case.file and not case.frame else None,
        "patient": pseudonym("p", patient_key(header) or header.study_uid),
        "visit": pseudonym("v", visit_key(header)),
        "eye": None if header.eye is Eye.UNKNOWN else header.eye,
        "source": header.camera,
        "label": decision and decision.verdict,
        "selection": case.selection,
        "patient_name": person(header.patient_name),
        "birth_date": calendar_date(header.birth_date),
        "study_date": calendar_date(header.study_date),
        "frame": case.frame + 1,
        "signer": decision and person(decision.signer),
        "signed_at": decision and local_time(decision.signed_at),
        "comment": decision and decision.comment,
    }


def write_cases(cases: Iterable[Case], out: TextIO, secret: str, data_dir: Path, *, identified: bool) -> int:
    """Withdrawn cases, and those with no result yet, are left out. Returns how many were written."""
    columns, count = COLUMNS + IDENTIFYING * identified, 0
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(columns)
    for case in cases:
        if case.result.outcome:
            row = _row(case, secret, data_dir)
            writer.writerow([_as_text(row.get(column)) for column in columns])
            count += 1
    return count
