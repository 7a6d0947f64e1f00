"""The referral list as CSV, a row for each patient."""

import csv
import io
from collections.abc import Iterable, Iterator

from retigon_node.reports import wording
from retigon_node.services.referrals import Following, ReferredEye
from retigon_node.text import calendar_date, local_time, person, spreadsheet_cell

COLUMNS = (
    "patient_id", "issuer", "patient_name", "birth_date", "step", "urgent", "overruled", "diagnosis",
    "opened_at", "findings", "cases", "notes",
)  # fmt: skip
CHUNK = 2**16


def _finding(eye: ReferredEye) -> str:
    photograph = eye.photograph
    header, signature = photograph.case.header, photograph.signature
    said = "overruled" if eye.referral.overruled else wording.headline(photograph.result)
    other = f", {signature.other_finding}" if signature and signature.other_finding else ""
    by = person(signature.signer) if signature else "model"
    return f"{calendar_date(header.study_date)} {header.eye.label}: {said}{other} ({by})".strip()


def _row(following: Following) -> tuple[object, ...]:
    who, eyes = following.identity, following.current
    notes = (
        f"{local_time(one.at)[:16]} {one.actor}, {one.step}: {one.note}".rstrip(": ")
        for one in following.notes
    )
    return (
        *(who.patient_id, who.issuer, person(who.patient_name), calendar_date(who.birth_date)),
        *(following.step, following.urgent, following.overruled, following.diagnosis),
        local_time(min(eye.opened_at for eye in eyes)),
        " | ".join(map(_finding, eyes)),
        " ".join(str(eye.referral.case_id) for eye in eyes),
        " | ".join(notes),
    )


def csv_lines(followings: Iterable[Following]) -> Iterator[str]:
    """It starts with the mark by which a spreadsheet knows UTF-8."""
    out = io.StringIO()
    out.write("\ufeff")
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(COLUMNS)
    for following in followings:
        writer.writerow(map(spreadsheet_cell, _row(following)))
        if out.tell() > CHUNK:
            yield out.getvalue()
            out.seek(0)
            out.truncate()
    yield out.getvalue()
