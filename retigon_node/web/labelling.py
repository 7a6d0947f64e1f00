"""Blind labelling. Its pages show no patient, no case number and nothing of the model's answer."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from retigon_node.findings import Outcome
from retigon_node.services import labelling, review
from retigon_node.services.acting import Acting
from retigon_node.text import counted
from retigon_node.web import notices, pictures
from retigon_node.web.access import AsReviewer, RowNumber
from retigon_node.web.render import page

router = APIRouter()


def _next(acting: Acting, after: int = 0) -> str:
    drawn = labelling.next_unread(acting, after)
    return f"/labelling/{drawn.id}" if drawn else "/labelling"


@router.get("/labelling")
def overview(request: Request, acting: AsReviewer) -> Response:
    return page(request, "labelling.html", progress=labelling.progress(acting))


@router.post("/labelling")
def draw(request: Request, acting: AsReviewer, size: Annotated[int, Form(gt=0, lt=10**7)]) -> Response:
    added = labelling.draw(acting, size)
    return notices.done(request, "/labelling", f"Drew {counted(added, 'photograph')} at random.")


@router.get("/labelling/next")
def start(acting: AsReviewer) -> Response:
    return RedirectResponse(_next(acting), 303)


@router.get("/labelling/{number}")
def show(number: RowNumber, request: Request, acting: AsReviewer) -> Response:
    drawn, case = labelling.look(acting, number)
    acting.audit("viewed blind", case_ids=[case.id])
    return page(request, "label.html", drawn=drawn, case=case, lost=review.lost_files(acting, [case]))


@router.get("/labelling/{number}/photograph.jpg")
def photograph(number: RowNumber, acting: AsReviewer, quick: bool = False) -> Response:
    return pictures.photograph(labelling.look(acting, number)[0].case_id, acting, quick)


@router.post("/labelling/{number}")
def label(
    number: RowNumber, request: Request, acting: AsReviewer, verdict: Annotated[Outcome, Form()]
) -> Response:
    labelling.label(acting, number, verdict)
    text = f"Labelled photograph {number}: {verdict.replace('_', ' ')}."
    return notices.done(request, _next(acting, number), text, f"/labelling/{number}", "Change")


@router.post("/labelling/{number}/skip")
def skip(number: RowNumber, request: Request, acting: AsReviewer) -> Response:
    notice = notices.Notice(f"Skipped photograph {number}.", f"/labelling/{number}", "Go back")
    return notices.redirect(request, _next(acting, number), notice)
