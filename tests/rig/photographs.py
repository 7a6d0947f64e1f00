"""Inputs, all made from scikit-image's photograph of a healthy left eye."""

import io
import itertools
from functools import cache, lru_cache

import cv2
import numpy as np
from PIL import Image, ImageFilter
from pydicom import dcmread, dcmwrite, uid
from pydicom.encaps import encapsulate

from retigon_node.sample import as_camera_sends, sample_jpeg

_fresh = itertools.count(1000)


def retina(side=None):
    image = Image.open(io.BytesIO(sample_jpeg()))
    return image.resize((side, side), Image.Resampling.LANCZOS) if side else image.convert("RGB")


def jpeg(image, **options):
    stream = io.BytesIO()
    image.save(stream, "JPEG", **{"quality": 92, "subsampling": "4:2:2"} | options)
    return stream.getvalue()


@cache
def _plain(side):
    return np.asarray(retina(side))


def under_flash(pixels, number):
    """Each number lights it unevenly in its own way, which makes it another picture; 0 leaves it as it is."""
    gain = np.random.default_rng(number).uniform(0.8, 1.05, (5, 5)).astype(np.float32)
    gain = cv2.resize(gain, pixels.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    return cv2.multiply(pixels, cv2.merge([gain] * 3), dtype=cv2.CV_8U) if number else pixels


def picture(number=0, eye="L", side=900):
    pixels = under_flash(_plain(side), number)
    return Image.fromarray(pixels[:, ::-1] if eye == "R" else pixels)


@lru_cache(256)
def shot(number=0, eye="L"):
    return jpeg(picture(number, eye))


def blurred(number=None, eye="L"):
    return jpeg(picture(next(_fresh) if number is None else number, eye).filter(ImageFilter.GaussianBlur(12)))


def photograph(stream=None, **attributes):
    """Of a JPEG stream, of that number's picture, or of a picture that nothing has used. It shows its
    header's eye.

    The same picture under two patients or eyes is held.
    """
    if not isinstance(stream, bytes):
        stream = shot(next(_fresh) if stream is None else stream, attributes.get("ImageLaterality", "L"))
    return as_camera_sends(stream, **attributes)


def uncompressed(pixels, **attributes):
    pixels = np.asarray(pixels)
    rows, columns = pixels.shape[:2]
    dataset = photograph(
        **{"Rows": rows, "Columns": columns, "PhotometricInterpretation": "RGB"} | attributes
    )
    dataset.add_new("PixelData", "OB" if pixels.dtype == np.uint8 else "OW", pixels.tobytes())
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def jpeg_2000(image, ratio=None, **options):
    options |= {"irreversible": True, "quality_layers": [ratio]} if ratio else {}
    image.save(stream := io.BytesIO(), "JPEG2000", no_jp2=True, mct=1, **options)
    colours = "YBR_ICT" if ratio else "YBR_RCT"
    dataset = photograph(Rows=image.height, Columns=image.width, PhotometricInterpretation=colours)
    dataset.PixelData = encapsulate([stream.getvalue()])
    dataset.file_meta.TransferSyntaxUID = uid.JPEG2000 if ratio else uid.JPEG2000Lossless
    return dataset


def transcoded(dataset):
    copy = read(encoded(dataset))
    copy.decompress(generate_instance_uid=False, decoding_plugin="pillow")
    return copy


def encoded(dataset):
    stream = io.BytesIO()
    dcmwrite(stream, dataset, enforce_file_format=True)
    return stream.getvalue()


def read(data):
    return dcmread(io.BytesIO(data))


def saved(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(dataset))
    return path


def content(report):
    """A Structured Report's values by the code of their name; the first, where a name repeats."""
    found = {}
    for entry in report.get("ContentSequence", ()):
        name = entry.ConceptNameCodeSequence[0].CodeValue if "ConceptNameCodeSequence" in entry else None
        if entry.ValueType == "NUM":
            found.setdefault(name, float(entry.MeasuredValueSequence[0].NumericValue))
        elif entry.ValueType == "CODE":
            found.setdefault(name, entry.ConceptCodeSequence[0].CodeValue)
        elif entry.ValueType in ("TEXT", "SCOORD"):
            found.setdefault(name, entry.get("TextValue") or entry.GraphicData)
        found = content(entry) | found
    return found


def source_of(report):
    series = report.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence[0]
    return series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID


def predecessors_of(document):
    studies = document.get("PredecessorDocumentsSequence", ())
    series = (one for study in studies for one in study.ReferencedSeriesSequence)
    return [cited.ReferencedSOPInstanceUID for one in series for cited in one.ReferencedSOPSequence]


def predecessor_of(document):
    [only] = predecessors_of(document)
    return only
