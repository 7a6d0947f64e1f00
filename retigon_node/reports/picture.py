"""A result as a picture, for the many viewers that show no Structured Report."""

import textwrap
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydicom import uid

from retigon_node.dicom.build import item, jpeg_pixels, source_pointer
from retigon_node.findings import Eye, Outcome
from retigon_node.headers import Header
from retigon_node.images import Photo, Pixels
from retigon_node.records import Result
from retigon_node.reports import panels
from retigon_node.reports.document import Document, Site, finish
from retigon_node.reports.wording import MYOPIA_NOTE, explanation, figures, series_description
from retigon_node.text import RESEARCH_NOTICE, SCOPE_NOTICE

Colour = tuple[int, int, int]

WIDTH, HEIGHT, MARGIN, BAND, TOP = 1400, 832, 24, 136, 152
WHOLE, PANEL = 560, 380
RIGHT = 2 * MARGIN + WHOLE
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

    def write(
        self, x: int, y: int, text: str, size: int, colour: Colour = GREY, *, bold: bool = False
    ) -> None:
        """A negative x is the distance of the text's end from the right edge."""
        red, green, blue = self.pixels[y, 0].tolist()
        label = _label(text, size, bold, colour, (red, green, blue))
        self.paste(x if x >= 0 else WIDTH + x - label.shape[1], y, label)


def _headline(canvas: Canvas, result: Result, header: Header) -> None:
    symbol, colour = BANDS[result.outcome]
    canvas.pixels[:BAND] = np.tile(np.array(colour, np.uint8), (WIDTH, 1))
    canvas.write(MARGIN, 18, f"{symbol}  {result.headline}", 42, WHITE, bold=True)
    canvas.write(-MARGIN, 26, header.eye.label, 32, WHITE, bold=True)
    for number, line in enumerate(textwrap.wrap(explanation(result), 115, max_lines=2)):
        canvas.write(MARGIN, 78 + 27 * number, line, 21, WHITE)


def draw(result: Result, header: Header, photo: Photo | None) -> Pixels:
    """It carries no name: the viewer shows whose it is, and an exported copy stays anonymous."""
    canvas, finding = Canvas(), result.finding
    _headline(canvas, result, header)
    disc = finding.disc if finding else None
    if not photo or not result.outcome:
        canvas.write(MARGIN, TOP + WHOLE // 2, "The photograph is not shown.", 24)
    elif not disc or not finding:
        canvas.paste((WIDTH - WHOLE) // 2, TOP, panels.whole(photo, WHOLE))
    else:
        canvas.paste(MARGIN, TOP, panels.whole(photo, WHOLE, disc))
        canvas.paste(RIGHT, TOP, panels.with_outlines(panels.enlarged(photo, disc, PANEL), disc))
        canvas.write(RIGHT, TOP + PANEL + 6, "Automatic outlines: disc (outer), cup (inner)", 16)
        if finding.saliency and not result.decision:
            canvas.paste(
                WIDTH - MARGIN - PANEL, TOP, panels.with_saliency(photo, disc, finding.saliency, PANEL)
            )
            canvas.write(
                WIDTH - MARGIN - PANEL, TOP + PANEL + 6, "Influence on the score: blue low, red high", 16
            )
    if finding and not result.decision:
        for number, (name, value) in enumerate(figures(finding)):
            canvas.write(RIGHT, TOP + PANEL + 48 + 34 * number, name, 24)
            canvas.write(RIGHT + PANEL + 8, TOP + PANEL + 48 + 34 * number, value, 24, WHITE, bold=True)
        canvas.write(-MARGIN, HEIGHT - 42, f"retigon-node, model {finding.model}", 16)
    notes = (MYOPIA_NOTE if header.high_myopia else "", SCOPE_NOTICE, RESEARCH_NOTICE)
    for number, note in enumerate(notes):
        canvas.write(MARGIN, HEIGHT - 104 + 29 * number, note, 20)
    return canvas.pixels


def result_picture(result: Result, header: Header, frame: int, photo: Photo | None, site: Site) -> Document:
    dataset = item(
        SOPClassUID=uid.SecondaryCaptureImageStorage,
        Modality="OT",
        SeriesNumber=9002,
        SeriesDescription=series_description("picture", result, header),
        BodyPartExamined="EYE",
        Laterality="" if header.eye is Eye.UNKNOWN else header.eye.value,
        ConversionType="WSD",
        ImageType=["DERIVED", "SECONDARY"],
        PatientOrientation="",
        SourceImageSequence=[source_pointer(header, frame)],
        DerivationDescription=f"Glaucoma screening by model {result.finding.model}" if result.finding else "",
        LossyImageCompression="01",
        LossyImageCompressionMethod="ISO_10918_1",
    )
    dataset.update(jpeg_pixels(panels.jpeg(draw(result, header, photo)), WIDTH, HEIGHT))
    return finish(dataset, header, site, uid.JPEGBaseline8Bit)
