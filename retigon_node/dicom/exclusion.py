"""Says when a header rules out a colour fundus photograph. Only the pixels can rule one in."""

import re

from pydicom import Dataset

from retigon_node.dicom.values import code_values, number, text

PHOTOGRAPHIC_MODALITIES = {"", "OP", "XC", "OT", "SC"}
WIDE_FIELD_DEGREES = 100

EXCLUDING_TYPES = {
    "an angiogram": {"FA", "FAG", "ICG", "ICGA"},
    "an autofluorescence image": {"AF", "FAF", "FAFGREEN", "FAFBLUE", "AUTOFLUORESCENCE"},
    "an infrared image": {"IR", "INFRARED"},
    "a single-colour image": {"REDFREE", "RED", "BLUE", "GREEN"},
    "a false-colour wide-field image": {"OPTOMAP", "OPTOMAPPLUS"},
    "a montage": {"MONTAGE"},
}
# Of CID 4202 and CID 4209, in SNOMED CT and in the retired SRT scheme, which cameras still use.
EXCLUDING_DEVICES = {
    "an external photograph": {"409903006", "R-1021B"},
    "a slit-lamp photograph": {"397247004", "A-2B201"},
    "an OCT scan": {"392012008", "A-00FBE"},
    "a keratoscope's image": {"397522002", "A-00FCA"},
    "a specular microscope's image": {"409899004", "R-1021C"},
    "an operating microscope's image": {"102321001", "A-2B210"},
    "an endoscope's image": {"409902001", "R-1021F"},
    "a pupillograph's image": {"420827006", "A-00FF4"},
}
EXCLUDING_REGIONS = {
    "a photograph of the anterior chamber": {"31636006", "T-AA050"},
    "a photograph of the ciliary body": {"29534007", "T-AA400"},
    "a photograph of the conjunctiva": {"29445007", "T-AA860"},
    "a photograph of the cornea": {"28726007", "T-AA200"},
    "a photograph of an eyelid": {"80243003", "T-AA810", "38934000", "T-AA820", "62736007", "T-AA830"},
    "a photograph of the iris": {"41296002", "T-AA500"},
    "a photograph of the lacrimal system": {
        "43045000",
        "T-AA862",
        "13561001",
        "T-AA910",
        "3954005",
        "T-AA940",
    },
    "a photograph of the lens": {"78076003", "T-AA700"},
    "a photograph of the sclera": {"18619003", "T-AA110"},
}


def exclusion(dataset: Dataset, regions: set[str], *, ophthalmic_class: bool) -> str | None:
    """What the header of an image shows instead, if anything. `regions` are its anatomic codes."""
    modality = text(dataset, "Modality").upper()
    if not ophthalmic_class and modality not in PHOTOGRAPHIC_MODALITIES:
        return (
            f"another modality ({modality})" if re.fullmatch("[A-Z]{1,16}", modality) else "another modality"
        )
    if text(dataset, "PhotometricInterpretation").startswith("MONOCHROME"):
        return "a monochrome image"
    if number(dataset, "SamplesPerPixelUsed") == 2:
        return "a two-colour image"
    if code_values(dataset, "ContrastBolusAgentSequence") - {""}:
        return "an angiogram"
    terms = set(re.split(r"[\\ ]+", re.sub(r"RED[ _-]FREE", "REDFREE", text(dataset, "ImageType").upper())))
    devices = code_values(dataset, "AcquisitionDeviceTypeCodeSequence")
    for said, kinds in ((regions, EXCLUDING_REGIONS), (terms, EXCLUDING_TYPES), (devices, EXCLUDING_DEVICES)):
        for kind, marks in kinds.items():
            if said & marks:
                return kind
    if WIDE_FIELD_DEGREES <= (degrees := number(dataset, "HorizontalFieldOfView") or 0) <= 360:
        return f"a wide-field image ({degrees:.0f} degrees)"
    return None
