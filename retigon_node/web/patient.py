"""A patient's visits, cup-to-disc ratios, signatures and referral."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from fastapi import APIRouter, Request, Response

from retigon_node.chart.standing import Standing
from retigon_node.findings import Eye
from retigon_node.reports.visit import cup_to_disc
from retigon_node.services import viewing
from retigon_node.web.access import AsStaff
from retigon_node.web.render import page

router = APIRouter()


@dataclass(frozen=True)
class Ratio:
    eye: Eye
    day: date
    value: float


def _ratios(visits: Sequence[Standing]) -> list[Ratio]:
    """Of dated visits and known sides, oldest first."""
    found = []
    for eye in (eye for standing in visits for eye in standing.eyes if eye.eye is not Eye.UNKNOWN):
        if eye.lead and not any(one.is_blind for one in eye.photographs) and (value := cup_to_disc(eye.lead)):
            with suppress(ValueError):
                found.append(Ratio(eye.eye, date.fromisoformat(eye.lead.case.header.study_date), value))
    return found


@router.get("/cases/{case_id}/patient")
def show(case_id: int, request: Request, acting: AsStaff) -> Response:
    view = viewing.patient(acting, case_id)
    ratios = _ratios(view.patient.visits)
    return page(request, "patient.html", view=view, ratios=ratios, advice=acting.settings.advice)
