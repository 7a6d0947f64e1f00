"""Tidies what cameras really write into a `Header`."""

import re
from datetime import date
from typing import Any

from pydicom import Dataset, uid
from pydicom.datadict import dictionary_description

from retigon_node.dicom.characters import codecs_of, is_plain
from retigon_node.dicom.exclusion import exclusion
from retigon_node.dicom.values import MAX_TEXT, MAX_TEXT_BYTES, code_values, first_item, items, number, raw
from retigon_node.dicom.values import text as text
from retigon_node.errors import UnreadableError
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

EYE_REGIONS = {"5665001", "T-AA610", "81016008", "T-AA630", "81745001", "T-AA000"}
SIDE_CODES = {"24028007": "R", "G-A100": "R", "7771000": "L", "G-A101": "L"}
SIDE_NAMES = {"OD": "R", "RIGHT": "R", "OS": "L", "LEFT": "L"}
SITES = {
    "AnatomicRegionSequence": "AnatomicRegionModifierSequence",
    "PrimaryAnatomicStructureSequence": "PrimaryAnatomicStructureModifierSequence",
}


def _date(value: str) -> str:
    """Year-first spellings only: any other would be a guess."""
    match = re.fullmatch(r"(\d{4})[-./]?(\d\d)[-./]?(\d\d)", value.strip(), re.ASCII)
    try:
        return date(*map(int, match.groups())).isoformat().replace("-", "") if match else ""
    except ValueError:
        return ""


def _time(value: str) -> str:
    compact = value.strip().replace(":", "")
    valid = re.fullmatch(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?", compact, re.ASCII)
    return compact if valid else ""


def _eye(dataset: Dataset) -> Eye:
    names = (text(dataset, keyword).strip().upper() for keyword in ("ImageLaterality", "Laterality"))
    said = {SIDE_NAMES.get(name, name) for name in names}
    for site, modifier in SITES.items():
        said |= {
            SIDE_CODES.get(code, "") for item in items(dataset, site) for code in code_values(item, modifier)
        }
    said.discard("")
    return Eye(said.pop()) if said in ({"R"}, {"L"}) else Eye.UNKNOWN


def _high_myopia(dataset: Dataset) -> bool | None:
    equivalent = None
    for item in items(dataset, "RefractiveStateSequence")[:1]:
        if (sphere := number(item, "SphericalLensPower")) is not None:
            equivalent = sphere + (number(item, "CylinderLensPower") or 0) / 2
    # An estimated or population length is not this eye's.
    measured = text(dataset, "OphthalmicAxialLengthMethod") in ("", "MEASURED")
    return is_high_myopia(equivalent, number(dataset, "OphthalmicAxialLength") or None if measured else None)


def is_own_object(dataset: Dataset) -> bool:
    """Whether a retigon-node made it. An archive that changes UIDs or the patient leaves the equipment."""
    return any(
        text(dataset, keyword).strip().lower() == MANUFACTURER
        for keyword in ("Manufacturer", "ManufacturerModelName")
    )


def _acquisition(dataset: Dataset) -> tuple[str, str]:
    """When the photograph was taken, and the zone of the source's times."""
    stamp, *own_zone = re.split(r"(?=[+-]\d{4}$)", text(dataset, "AcquisitionDateTime").strip())
    moments = [(stamp[:8], stamp[8:])]
    moments += [(text(dataset, f"{of}Date"), text(dataset, f"{of}Time")) for of in ("Acquisition", "Content")]
    zones = (text(dataset, "TimezoneOffsetFromUTC").strip(), *own_zone)
    return (
        next((_date(day) + _time(time) for day, time in moments if _date(day)), ""),
        next((zone for zone in zones if re.fullmatch(r"[+-](0\d|1[0-4])[0-5]\d", zone, re.ASCII)), ""),
    )


def _exclusion(dataset: Dataset, sop_class: str, regions: set[str]) -> str | None:
    if is_own_object(dataset):
        return "a result made by retigon-node"
    if sop_class not in STORAGE_CLASSES:
        return "another kind of object"
    return exclusion(dataset, regions, ophthalmic_class=sop_class in OPHTHALMIC_CLASSES)


def _copied(dataset: Dataset, read_as: str) -> dict[str, Any]:
    """The text that results repeat, with its bytes wherever the text alone would not give them back."""
    qualifiers = first_item(dataset, "IssuerOfPatientIDQualifiersSequence")
    accession_issuer = first_item(dataset, "IssuerOfAccessionNumberSequence")
    request = first_item(dataset, "RequestAttributesSequence")

    def of_order(keyword: str) -> tuple[Dataset, str]:
        return request if text(request, keyword) else dataset, keyword

    places = {
        "patient_id": (dataset, "PatientID"),
        "issuer": (dataset, "IssuerOfPatientID"),
        "universal_issuer": (qualifiers, "UniversalEntityID"),
        "universal_issuer_type": (qualifiers, "UniversalEntityIDType"),
        "patient_name": (dataset, "PatientName"),
        "study_id": (dataset, "StudyID"),
        "accession_number": (dataset, "AccessionNumber"),
        "accession_issuer": (accession_issuer, "LocalNamespaceEntityID"),
        "study_description": (dataset, "StudyDescription"),
        "referring_physician": (dataset, "ReferringPhysicianName"),
        "placer_order": of_order("PlacerOrderNumberImagingServiceRequest"),
        "filler_order": of_order("FillerOrderNumberImagingServiceRequest"),
        "requested_procedure_id": of_order("RequestedProcedureID"),
        "visit_number": (dataset, "AdmissionID"),
    }
    fields, written = {}, []
    for field, (holder, keyword) in places.items():
        value = raw(holder, keyword) or b""
        if len(value) > MAX_TEXT_BYTES:
            name = dictionary_description(keyword)
            raise UnreadableError(f"its {name} is above the limit of {MAX_TEXT_BYTES:,} bytes")
        fields[field] = text(holder, keyword, codecs_of(read_as) if read_as else None)
        if len(value) > MAX_TEXT or not is_plain(value):
            written.append((field, value.hex()))
    return fields | {"written": tuple(written)}


def _count(dataset: Dataset, keyword: str) -> int:
    return max(0, int(number(dataset, keyword) or 0))


def read_header(dataset: Dataset, character_set: str | None = None) -> Header:
    """Raises `UnreadableError` past a limit. `character_set` is the sender's, if the site has named one.

    Call it before reading the patient's attributes through pydicom, which forgets their bytes.
    """
    sop_class = text(dataset, "SOPClassUID") or text(dataset.file_meta, "MediaStorageSOPClassUID")
    regions = {code for site in SITES for code in code_values(dataset, site)}
    excluded = _exclusion(dataset, sop_class, regions)
    frames = 1 if excluded else _count(dataset, "NumberOfFrames") or 1
    check_frames(frames)
    acquired_at, time_zone = _acquisition(dataset)
    sex = text(dataset, "PatientSex").strip().upper()
    return Header(
        sop_class_uid=sop_class,
        sop_instance_uid=text(dataset, "SOPInstanceUID"),
        series_uid=text(dataset, "SeriesInstanceUID"),
        study_uid=text(dataset, "StudyInstanceUID"),
        birth_date=_date(text(dataset, "PatientBirthDate")),
        sex=sex[0] if sex in ("M", "F", "O", "MALE", "FEMALE", "OTHER") else "",
        study_date=_date(text(dataset, "StudyDate")),
        study_time=_time(text(dataset, "StudyTime")),
        eye=_eye(dataset),
        frames=frames,
        rows=min(_count(dataset, "Rows"), 0xFFFF),
        columns=min(_count(dataset, "Columns"), 0xFFFF),
        station=text(dataset, "StationName"),
        camera_model=text(dataset, "ManufacturerModelName"),
        camera_serial=text(dataset, "DeviceSerialNumber"),
        high_myopia=_high_myopia(dataset),
        ophthalmic=sop_class in OPHTHALMIC_CLASSES
        or text(dataset, "Modality").upper() == "OP"
        or text(dataset, "BodyPartExamined").upper() in ("EYE", "RETINA")
        or bool(regions & EYE_REGIONS),
        exclusion=excluded and f"the header shows {excluded}",
        acquired_at=acquired_at,
        time_zone=time_zone,
        character_set=text(dataset, "SpecificCharacterSet"),
        read_as=character_set or "",
        **_copied(dataset, character_set or ""),
    )
