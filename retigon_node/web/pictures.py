"""The images on a case's page. They need the same login as the page."""

from fastapi import APIRouter, Response

from retigon_node.chart.facts import Case
from retigon_node.chart.standing import Place
from retigon_node.errors import NotFoundError
from retigon_node.grading import dicom_subjects
from retigon_node.images import Photo, Pixels
from retigon_node.reports import panels
from retigon_node.services import viewing
from retigon_node.services.acting import Acting
from retigon_node.web.access import AsStaff

VIEWING_SIDE, QUICK_SIDE = 1600, 800
"""A photograph is halved for as long as its shorter side stays this long."""
THUMBNAIL = 192

router = APIRouter()


def _photo(acting: Acting, case_id: int, side: int) -> tuple[Photo, Case]:
    case = viewing.photographed(acting, case_id)
    if case.file and case.has_pixels:
        data = acting.store.files.read(case.file)
        if photo := next(dicom_subjects(data, [case.frame], side)).photo:
            return photo, case
    raise NotFoundError("There is no photograph to show.")


def _jpeg(pixels: Pixels) -> Response:
    return Response(panels.jpeg(pixels), media_type="image/jpeg")


@router.get("/cases/{case_id}/photograph.jpg")
def photograph(case_id: int, acting: AsStaff, quick: bool = False) -> Response:
    """A page opens with the quick one, which takes a quarter of the pixels, and then sharpens it."""
    return _jpeg(_photo(acting, case_id, QUICK_SIDE if quick else VIEWING_SIDE)[0].pixels)


@router.get("/cases/{case_id}/thumbnail.jpg")
def thumbnail(case_id: int, acting: AsStaff) -> Response:
    photo, case = _photo(acting, case_id, 3 * THUMBNAIL)
    disc = case.finding.disc if case.finding else None
    return _jpeg(panels.enlarged(photo, disc, THUMBNAIL) if disc else panels.whole(photo, THUMBNAIL))


@router.get("/cases/{case_id}/saliency.jpg")
def saliency(case_id: int, acting: AsStaff) -> Response:
    _, shown = viewing.standing_of_case(acting, case_id)
    finding = None if shown.is_blind or shown.place is Place.HELD else shown.case.finding
    if not (finding and finding.saliency):
        raise NotFoundError(f"Case {case_id} has no saliency map to show.")
    return _jpeg(panels.heat_map(finding.saliency, THUMBNAIL))
