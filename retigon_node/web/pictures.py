"""The images on a case's page. They need the same login as the page."""

from fastapi import APIRouter, Response

from retigon_node.chart.facts import Case
from retigon_node.errors import NotFoundError
from retigon_node.grading import dicom_subjects
from retigon_node.images import Photo, Pixels
from retigon_node.reports import panels
from retigon_node.store import facts, history
from retigon_node.web.access import NodeStore, Reviewer

VIEWING_SIDE = 1600
THUMBNAIL = 192

router = APIRouter()


def _photo(store: NodeStore, case_id: int, viewer: str, side: int) -> tuple[Photo, Case]:
    with store.write() as db:
        case = facts.get_case(db, case_id)
        history.audit(db, viewer, "viewed the photograph", case_ids=[case_id])
    photo = (
        next(dicom_subjects(store.files.read(case.file), [case.frame], side)).photo
        if case.file and case.has_pixels
        else None
    )
    if not photo:
        raise NotFoundError(f"Case {case_id} has no photograph to show.")
    return photo, case


def _jpeg(pixels: Pixels) -> Response:
    return Response(panels.jpeg(pixels), media_type="image/jpeg")


@router.get("/cases/{case_id}/photograph.jpg")
def photograph(case_id: int, store: NodeStore, user: Reviewer) -> Response:
    return _jpeg(_photo(store, case_id, user.name, VIEWING_SIDE)[0].pixels)


@router.get("/cases/{case_id}/thumbnail.jpg")
def thumbnail(case_id: int, store: NodeStore, user: Reviewer) -> Response:
    photo, case = _photo(store, case_id, user.name, 3 * THUMBNAIL)
    disc = case.finding.disc if case.finding else None
    return _jpeg(panels.enlarged(photo, disc, THUMBNAIL) if disc else panels.whole(photo, THUMBNAIL))


@router.get("/cases/{case_id}/saliency.jpg")
def saliency(case_id: int, store: NodeStore, user: Reviewer) -> Response:
    with store.read() as db:
        _, case = facts.standing_of_case(db, case_id)
    if case.is_blind or not (finding := case.result.finding) or not finding.saliency:
        raise NotFoundError(f"Case {case_id} has no saliency map to show.")
    return _jpeg(panels.heat_map(finding.saliency, THUMBNAIL))
