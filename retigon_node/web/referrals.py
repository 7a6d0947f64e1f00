"""The referral list, its export, and a patient's steps and notes."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import StreamingResponse

from retigon_node.chart.diagnosis import Diagnosis
from retigon_node.chart.facts import Step
from retigon_node.operations.referral_export import csv_lines
from retigon_node.services import referrals
from retigon_node.services.referrals import STEPS, Entry, Following
from retigon_node.store.sql import DAY
from retigon_node.web import notices
from retigon_node.web.access import AsStaff, RowNumber
from retigon_node.web.queries import Listed, Posted, to_list
from retigon_node.web.render import page

Found = Annotated[Diagnosis | Literal[""], Form()]

router = APIRouter()


@router.get("/referrals")
def referral_list(request: Request, acting: AsStaff, listing: Listed) -> Response:
    found = referrals.matching(acting, listing.of_referrals, listing.window)
    overdue = acting.settings.review.referral_overdue_days * DAY
    return page(request, "referrals.html", found=found, listing=listing, overdue=overdue)


@router.post("/referrals")
def filter_referrals(request: Request, _: AsStaff, typed: Posted) -> Response:
    return to_list(request, typed)


@router.post("/referrals/export")
def export(acting: AsStaff, listing: Listed) -> Response:
    lines = csv_lines(referrals.exported(acting, listing.of_referrals))
    headers = {"Content-Disposition": 'attachment; filename="referrals.csv"'}
    return StreamingResponse(lines, media_type="text/csv", headers=headers)


def _back(request: Request, following: Following, text: str) -> Response:
    patient_page = f"/cases/{following.eyes[0].referral.case_id}/patient"
    url = notices.came_from(request) or patient_page
    link = (patient_page, "Open their notes") if url.startswith("/referrals") else ()
    return notices.done(request, url, text.format(notices.whom(following.identity)), *link)


@router.post("/patients/{patient}/steps")
def record(
    patient: RowNumber,
    request: Request,
    acting: AsStaff,
    step: Annotated[Step, Form()],
    findings: Annotated[str, Form()],
    last_note: Annotated[int, Form()],
    note: Annotated[str, Form()] = "",
    diagnosis: Found = "",
) -> Response:
    entry = Entry(step, note, diagnosis or None)
    following = referrals.record(acting, patient, entry, findings=findings, last_note=last_note)
    return _back(request, following, f"Recorded for {{}}: {STEPS[step]}.")


@router.post("/patients/{patient}/steps/{note_id}")
def correct(
    patient: RowNumber,
    note_id: RowNumber,
    request: Request,
    acting: AsStaff,
    corrections: Annotated[int, Form()],
    note: Annotated[str, Form()] = "",
    diagnosis: Found = "",
) -> Response:
    following = referrals.correct_note(
        acting, patient, note_id, note, diagnosis or None, corrections=corrections
    )
    return _back(request, following, "Corrected a note on {}.")
