"""Tidies what cameras really write into a `Header`, and says when it rules out a colour fundus photograph."""

import math
import re
from datetime import date
from typing import Any

from pydicom import Dataset, uid
from pydicom.errors import BytesLengthException
from pydicom.multival import MultiValue
from pydicom.sequence import Sequence

from retigon_node.findings import Eye, is_high_myopia
from retigon_node.headers import MANUFACTURER, Header, check_frames

OPHTHALMIC_CLASSES = (
    uid.OphthalmicPhotography8BitImageStorage,
    uid.OphthalmicPhotography16BitImageStorage,
)
STORAGE_CLASSES = (
    *OPHTHALMIC_CLASSES,
    uid.VLPhotographicImageStorage,
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
)
RESULT_CLASSES = (
    uid.ComprehensiveSRStorage,
    uid.EnhancedSRStorage,
    uid.Comprehensive3DSRStorage,
    uid.EncapsulatedPDFStorage,
    uid.KeyObjectSelectionDocumentStorage,
)
"""What the node makes besides pictures. It takes them only to drop its own, when an archive forwards them."""
PHOTOGRAPHIC_MODALITIES = {"", "OP", "XC", "OT", "SC"}

# Codes are listed in SNOMED CT and in the retired SRT scheme, which cameras still use.
EXCLUDING_TYPES = {
    "an angiogram": {"FA", "FAG", "ICG", "ICGA"},
    "an autofluorescence image": {"AF", "FAF", "FAFGREEN", "FAFBLUE", "AUTOFLUORESCENCE"},
    "an infrared image": {"IR", "INFRARED"},
    "a single-colour image": {"REDFREE", "RED", "BLUE", "GREEN"},
    "a false-colour wide-field image": {"OPTOMAP", "OPTOMAPPLUS"},
}
EXCLUDING_DEVICES = {
    "an external photograph": {"409903006", "R-1021B"},
    "a slit-lamp photograph": {"397247004", "A-2B201"},
    "an OCT scan": {"392012008", "A-00FBE"},
}
FRONT_OF_EYE = {"28726007", "T-AA200", "41296002", "T-AA500"}
EYE_REGIONS = {"5665001", "T-AA610", "81016008", "T-AA630", "81745001", "T-AA000"}
SIDES = {"24028007": "R", "G-A100": "R", "7771000": "L", "G-A101": "L"}


def _value(dataset: Dataset, keyword: str) -> Any:
    """Elements are converted on access, and one that cannot be counts as absent."""
    try:
        return dataset.get(keyword)
    except (BytesLengthException, ValueError, OSError, NotImplementedError):
        return None


def text(dataset: Dataset, keyword: str) -> str:
    value = _value(dataset, keyword)
    values = value if isinstance(value, MultiValue) else [] if value is None else [value]
    return "\\".join(map(str, values)).replace("\0", "").rstrip(" ")


def _items(dataset: Dataset, keyword: str) -> list[Dataset]:
    value = _value(dataset, keyword)
    return list(value) if isinstance(value, Sequence) else []


def _codes(dataset: Dataset, keyword: str) -> set[str]:
    return {text(item, "CodeValue") for item in _items(dataset, keyword)}


def _number(dataset: Dataset, keyword: str) -> float | None:
    try:
        number = float(text(dataset, keyword))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _date(value: str) -> str:
    """Year-first spellings only: any other would be a guess."""
    match = re.fullmatch(r"(\d{4})[-./]?(\d\d)[-./]?(\d\d)", value.strip())
    try:
        return date(*map(int, match.groups())).isoformat().replace("-", "") if match else ""
    except ValueError:
        return ""


def _time(value: str) -> str:
    compact = value.strip().replace(":", "")
    return compact if re.fullmatch(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?", compact) else ""


def _eye(dataset: Dataset) -> Eye:
    said = {text(dataset, keyword).strip().upper() for keyword in ("ImageLaterality", "Laterality")}
    for site, modifier in (
        ("AnatomicRegionSequence", "AnatomicRegionModifierSequence"),
        ("PrimaryAnatomicStructureSequence", "PrimaryAnatomicStructureModifierSequence"),
    ):
        said |= {SIDES.get(code, "") for item in _items(dataset, site) for code in _codes(item, modifier)}
    said.discard("")
    return Eye(said.pop()) if said in ({"R"}, {"L"}) else Eye.UNKNOWN


def _high_myopia(dataset: Dataset) -> bool | None:
    equivalent = None
    for item in _items(dataset, "RefractiveStateSequence")[:1]:
        if (sphere := _number(item, "SphericalLensPower")) is not None:
            equivalent = sphere + (_number(item, "CylinderLensPower") or 0) / 2
    # An estimated or population length is not this eye's.
    measured = text(dataset, "OphthalmicAxialLengthMethod") in ("", "MEASURED")
    return is_high_myopia(equivalent, _number(dataset, "OphthalmicAxialLength") or None if measured else None)


def is_own_object(dataset: Dataset) -> bool:
    """Whether a retigon-node made it. An archive that changes UIDs or the patient leaves the equipment."""
    return any(
        text(dataset, keyword).strip().lower() == MANUFACTURER
        for keyword in ("Manufacturer", "ManufacturerModelName")
    )


def _first(dataset: Dataset, keyword: str) -> Dataset:
    return next(iter(_items(dataset, keyword)), Dataset())


def _of_order(dataset: Dataset, keyword: str) -> str:
    return text(_first(dataset, "RequestAttributesSequence"), keyword) or text(dataset, keyword)


def _acquisition(dataset: Dataset) -> tuple[str, str]:
    """When the photograph was taken, and the zone of the source's times."""
    stamp, *own_zone = re.split(r"(?=[+-]\d{4}$)", text(dataset, "AcquisitionDateTime").strip())
    moments = [(stamp[:8], stamp[8:])]
    moments += [(text(dataset, f"{of}Date"), text(dataset, f"{of}Time")) for of in ("Acquisition", "Content")]
    zones = (text(dataset, "TimezoneOffsetFromUTC").strip(), *own_zone)
    return (
        next((_date(day) + _time(time) for day, time in moments if _date(day)), ""),
        next((zone for zone in zones if re.fullmatch(r"[+-](0\d|1[0-4])[0-5]\d", zone)), ""),
    )


def _exclusion(dataset: Dataset, sop_class: str) -> str | None:
    if is_own_object(dataset):
        return "a result made by retigon-node"
    if sop_class not in STORAGE_CLASSES:
        return f"another kind of object ({uid.UID(sop_class).name})"
    modality = text(dataset, "Modality").upper()
    if sop_class not in OPHTHALMIC_CLASSES and modality not in PHOTOGRAPHIC_MODALITIES:
        return f"another modality ({modality})"
    if text(dataset, "PhotometricInterpretation").startswith(("MONOCHROME", "PALETTE")):
        return "a monochrome image"
    if _number(dataset, "SamplesPerPixelUsed") == 2:
        return "a two-colour image"
    if _codes(dataset, "ContrastBolusAgentSequence") - {""}:
        return "an angiogram"
    if _codes(dataset, "AnatomicRegionSequence") & FRONT_OF_EYE:
        return "a photograph of the front of the eye"
    terms = set(re.split(r"[\\ ]+", re.sub(r"RED[ _-]FREE", "REDFREE", text(dataset, "ImageType").upper())))
    devices = _codes(dataset, "AcquisitionDeviceTypeCodeSequence")
    for said, kinds in ((terms, EXCLUDING_TYPES), (devices, EXCLUDING_DEVICES)):
        for kind, marks in kinds.items():
            if said & marks:
                return kind
    return None


def read_header(dataset: Dataset) -> Header:
    sop_class = text(dataset, "SOPClassUID") or text(dataset.file_meta, "MediaStorageSOPClassUID")
    exclusion = _exclusion(dataset, sop_class)
    frames = 1 if exclusion else max(1, int(_number(dataset, "NumberOfFrames") or 1))
    check_frames(frames)
    qualifiers = _first(dataset, "IssuerOfPatientIDQualifiersSequence")
    acquired_at, time_zone = _acquisition(dataset)
    sex = text(dataset, "PatientSex").strip().upper()
    return Header(
        sop_class_uid=sop_class,
        sop_instance_uid=text(dataset, "SOPInstanceUID"),
        series_uid=text(dataset, "SeriesInstanceUID"),
        study_uid=text(dataset, "StudyInstanceUID"),
        patient_id=text(dataset, "PatientID"),
        issuer=text(dataset, "IssuerOfPatientID"),
        universal_issuer=text(qualifiers, "UniversalEntityID"),
        universal_issuer_type=text(qualifiers, "UniversalEntityIDType"),
        patient_name=text(dataset, "PatientName"),
        birth_date=_date(text(dataset, "PatientBirthDate")),
        sex=sex[0] if sex in ("M", "F", "O", "MALE", "FEMALE", "OTHER") else "",
        study_date=_date(text(dataset, "StudyDate")),
        study_time=_time(text(dataset, "StudyTime")),
        study_id=text(dataset, "StudyID"),
        accession_number=text(dataset, "AccessionNumber"),
        study_description=text(dataset, "StudyDescription"),
        referring_physician=text(dataset, "ReferringPhysicianName"),
        eye=_eye(dataset),
        frames=frames,
        rows=int(_number(dataset, "Rows") or 0),
        columns=int(_number(dataset, "Columns") or 0),
        station=text(dataset, "StationName"),
        camera_model=text(dataset, "ManufacturerModelName"),
        camera_serial=text(dataset, "DeviceSerialNumber"),
        high_myopia=_high_myopia(dataset),
        ophthalmic=sop_class in OPHTHALMIC_CLASSES
        or text(dataset, "Modality").upper() == "OP"
        or text(dataset, "BodyPartExamined").upper() in ("EYE", "RETINA")
        or bool(_codes(dataset, "AnatomicRegionSequence") & EYE_REGIONS),
        exclusion=exclusion and f"the header shows {exclusion}",
        placer_order=_of_order(dataset, "PlacerOrderNumberImagingServiceRequest"),
        filler_order=_of_order(dataset, "FillerOrderNumberImagingServiceRequest"),
        requested_procedure_id=_of_order(dataset, "RequestedProcedureID"),
        visit_number=text(dataset, "AdmissionID"),
        accession_issuer=text(_first(dataset, "IssuerOfAccessionNumberSequence"), "LocalNamespaceEntityID"),
        acquired_at=acquired_at,
        time_zone=time_zone,
    )
