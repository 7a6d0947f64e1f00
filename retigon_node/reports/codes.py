"""The coded concepts of the Structured Report. Those with no standard code use a private scheme."""

from highdicom.sr import CodedConcept
from pydicom.sr.coding import Code

from retigon_node.findings import Eye, Outcome

PRIVATE = "99RETIGON"

PROCEDURE = Code("363679005", "SCT", "Imaging procedure")
EYE = Code("81745001", "SCT", "Eye")
SIDES = {Eye.RIGHT: Code("24028007", "SCT", "Right"), Eye.LEFT: Code("7771000", "SCT", "Left")}
DISC = Code("81016008", "SCT", "Optic nerve head")
CUP = Code("optic-cup", PRIVATE, "Optic cup")

OUTCOME = Code("outcome", PRIVATE, "Screening outcome")
OUTCOME_VALUES: dict[Outcome | None, str] = {
    **{outcome: outcome.value for outcome in Outcome},
    Outcome.GLAUCOMA_SUSPECTED: "suspected",  # A Code Value holds 16 characters.
    None: "withdrawn",
}
GLAUCOMA = Code("23986001", "SCT", "Glaucoma")
UNDETERMINED = Code("373068000", "SCT", "Undetermined")
VERDICTS = {
    Outcome.GLAUCOMA_SUSPECTED: Code("415684004", "SCT", "Suspected"),
    Outcome.NO_GLAUCOMA: Code("272519000", "SCT", "Absent"),
}
HIGH_MYOPIA = Code("high-myopia", PRIVATE, "High myopia")
YES = Code("373066001", "SCT", "Yes")
MYOPIA_STATES = {
    True: YES,
    False: Code("373067005", "SCT", "No"),
    None: Code("261665006", "SCT", "Unknown"),
}
QUALITY = Code("111101", "DCM", "Image Quality")
USABLE = Code("111237", "DCM", "Usable - Meets the quality control standard")
UNUSABLE = Code("111235", "DCM", "Unusable - Quality renders image unusable")

NO_UNITS = Code("1", "UCUM", "no units")
MEASUREMENTS = {
    "probability": (Code("122157", "DCM", "Probability"), NO_UNITS),
    "threshold": (Code("threshold", PRIVATE, "Decision threshold"), NO_UNITS),
    "uncertainty": (Code("uncertainty", PRIVATE, "Uncertainty (entropy)"), Code("bit", "UCUM", "bit")),
    "vcdr": (Code("131257", "DCM", "Cup to disc ratio vertical"), Code("{ratio}", "UCUM", "ratio")),
}
"""By the name of the field of `Finding` that holds the number."""

EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
SUMMARY = Code("121111", "DCM", "Summary")
URGENT = Code("urgent", PRIVATE, "Urgent referral")
OTHER_FINDING = Code("other-finding", PRIVATE, "Other finding")
NOTICE = Code("notice", PRIVATE, "Notice")
TRACKING_UID = Code("112040", "DCM", "Tracking Unique Identifier")
PERSON = CodedConcept("121006", "DCM", "Person")
DEVICE = CodedConcept("121007", "DCM", "Device")
