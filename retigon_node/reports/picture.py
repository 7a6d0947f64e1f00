"""A result as a picture, for the many viewers that show no Structured Report."""

import textwrap
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont
from pydicom import uid

from retigon_node.dicom.build import jpeg_pixels, source_pointer
from retigon_node.dicom.encode import attributes_of
from retigon_node.findings import Eye, Finding, Outcome
from retigon_node.headers import Header
from retigon_node.images import Photo, Pixels
from retigon_node.records import Result
from retigon_node.reports import panels, score, wording
from retigon_node.reports.document import Document, Site, finish
from retigon_node.text import RESEARCH_NOTICE, SCOPE_NOTICE

Colour = tuple[int, int, int]

# Viewers put their controls along the top and in the corners, so the headline stands below the photographs.
WIDTH, HEIGHT, MARGIN, PANEL = 1152, 688, 16, 368
COLUMNS = (MARGIN, (WIDTH - PANEL) // 2, WIDTH - MARGIN - PANEL)
CAPTIONS, BAND, FIGURES, NOTES = 388, 416, 528, 612
BAR = 620
WHITE, GREY = (255, 255, 255), (185, 190, 196)
BANDS: dict[Outcome | None, tuple[str, Colour]] = {
    Outcome.GLAUCOMA_SUSPECTED: ("▲", (150, 28, 28)),
    Outcome.NO_GLAUCOMA: ("●", (22, 84, 92)),
    Outcome.UNCERTAIN: ("?", (128, 84, 0)),
    Outcome.UNGRADABLE: ("✕", (72, 76, 84)),
    None: ("✕", (88, 40, 120)),
}


@cache
def _font(size: int, bold: bool) -> ImageFont.FreeTypeFont:
    """matplotlib's copy of DejaVu, so that a machine needs no fonts. It is found without an import."""
    package = find_spec("matplotlib")
    assert package and package.origin
    file = Path(package.origin).parent / "mpl-data/fonts/ttf" / f"DejaVuSans{'-Bold' if bold else ''}.ttf"
    return ImageFont.truetype(file, size, layout_engine=ImageFont.Layout.BASIC)


@lru_cache(maxsize=256)
def _label(text: str, size: int, bold: bool, colour: Colour, ground: Colour) -> Pixels:
    font = _font(size, bold)
    image = Image.new("RGB", (int(font.getlength(text)) + 2, round(size * 1.25)), ground)
    ImageDraw.Draw(image).text((0, 0), text, colour, font)
    return np.asarray(image)


class Canvas:
    def __init__(self) -> None:
        self.pixels: Pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)

    def paste(self, x: int, y: int, pixels: Pixels) -> None:
        target = self.pixels[y : y + pixels.shape[0], x : x + pixels.shape[1]]
        target[:] = pixels[: target.shape[0], : target.shape[1]]

    def fill(self, x: int, y: int, width: int, height: int, colour: Colour) -> None:
        self.pixels[y : y + height, x : x + width] = np.tile(np.array(colour, np.uint8), (width, 1))

    def write(
        self, x: int, y: int, text: str, size: int, colour: Colour = GREY, *, bold: bool = False
    ) -> None:
        """A negative x is the distance of the text's end from the right edge."""
        red, green, blue = self.pixels[y, 0].tolist()
        label = _label(text, size, bold, colour, (red, green, blue))
        self.paste(x if x >= 0 else WIDTH + x - label.shape[1], y, label)


def _headline(canvas: Canvas, result: Result, header: Header | None) -> None:
    symbol, colour = BANDS[Outcome.GLAUCOMA_SUSPECTED if result.refers else result.outcome]
    canvas.fill(0, BAND, WIDTH, FIGURES - BAND - 8, colour)
    headline = wording.headline(result)
    canvas.write(
        MARGIN, BAND + 8, f"{symbol}  {headline}", 34 if len(headline) < 42 else 26, WHITE, bold=True
    )
    if header:
        canvas.write(-MARGIN, BAND + 12, header.eye.label, 26, WHITE, bold=True)
    said = f"{wording.explanation(result)} {wording.side_suggestion(result, header) if header else ''}"
    for number, line in enumerate(textwrap.wrap(said, 112, max_lines=2)):
        canvas.write(MARGIN, BAND + 54 + 23 * number, line, 18, WHITE)


def _photographs(canvas: Canvas, result: Result, photo: Photo | None) -> None:
    finding = result.finding
    if not photo or not result.outcome:
        canvas.write(MARGIN, PANEL // 2, "The photograph is not shown.", 22)
    elif not finding or not (disc := finding.disc):
        canvas.paste(COLUMNS[1], MARGIN, panels.whole(photo, PANEL))
    else:
        close = panels.enlarged(photo, disc, PANEL)
        views = [
            ("", panels.whole(photo, PANEL, disc)),
            ("Automatic outlines: disc (outer), cup (inner)", panels.with_outlines(close, disc)),
            (
                panels.saliency_caption(finding.saliency),
                panels.with_saliency(photo, disc, finding.saliency, PANEL),
            )
            if finding.saliency and not result.decision
            else ("Without outlines", close),
        ]
        for x, (caption, view) in zip(COLUMNS, views, strict=True):
            canvas.paste(x, MARGIN, view)
            canvas.write(x, CAPTIONS, caption, 16)


def _figures(canvas: Canvas, finding: Finding) -> None:
    canvas.write(-MARGIN, HEIGHT - 28, f"retigon-node, model {wording.bounded(finding.model, 32)}", 15)
    if not (bar := score.bar(finding)):
        return
    left = COLUMNS[2] - 40 - BAR
    canvas.write(MARGIN, FIGURES + 4, "Score", 18)
    canvas.write(MARGIN, FIGURES + 26, bar.score, 26, WHITE, bold=True)
    for band in bar.bands:
        start, end = (left + round(share * BAR) for share in (band.start, band.end))
        canvas.fill(start, FIGURES + 26, end - start - 2, 18, cast(Colour, ImageColor.getrgb(band.colour)))
        canvas.write(start, FIGURES + 48, band.name, 18)
    canvas.write(left + round(bar.marker * BAR) - 10, FIGURES - 6, "▼", 26, WHITE)
    canvas.write(COLUMNS[2], FIGURES + 4, "Vertical cup-to-disc ratio", 18)
    canvas.write(COLUMNS[2], FIGURES + 26, wording.cup_to_disc(finding), 26, WHITE, bold=True)


def draw(result: Result, header: Header | None, photo: Photo | None) -> Pixels:
    """The picture in RGB. A photograph from a plain image file has no header.

    It carries no name: the viewer shows whose it is, and an exported copy stays anonymous.
    """
    canvas = Canvas()
    _photographs(canvas, result, photo)
    _headline(canvas, result, header)
    if result.finding and not result.decision:
        _figures(canvas, result.finding)
    notes = (wording.MYOPIA_NOTE if header and header.high_myopia else "", SCOPE_NOTICE, RESEARCH_NOTICE)
    for number, note in enumerate(notes):
        canvas.write(MARGIN, NOTES + 23 * number, note, 17)
    return canvas.pixels


def result_picture(result: Result, header: Header, frame: int, photo: Photo | None, site: Site) -> Document:
    attributes = {
        "SOPClassUID": uid.SecondaryCaptureImageStorage,
        "Modality": "OT",
        "SeriesNumber": 9002,
        "SeriesDescription": wording.series_description("picture", result, header),
        "BodyPartExamined": "EYE",
        "Laterality": "" if header.eye is Eye.UNKNOWN else header.eye.value,
        "ConversionType": "WSD",
        "ImageType": ["DERIVED", "SECONDARY"],
        "PatientOrientation": "",
        "SourceImageSequence": [source_pointer(header, frame)],
        "DerivationDescription": f"Glaucoma screening by model {result.finding.model}"
        if result.finding
        else "",
        "LossyImageCompression": "01",
        "LossyImageCompressionMethod": "ISO_10918_1",
        **attributes_of(jpeg_pixels(panels.jpeg(draw(result, header, photo)), WIDTH, HEIGHT)),
    }
    return finish(attributes, header, site, uid.JPEGBaseline8Bit)
