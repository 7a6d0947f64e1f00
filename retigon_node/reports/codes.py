"""The coded concepts of the Structured Report. Those with no standard code use a private scheme."""

from retigon_node import findings
from retigon_node.findings import PRIVATE, Code, Eye, Outcome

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

MEASUREMENTS = {name: (one.concept, one.unit) for name, one in findings.MEASUREMENTS.items() if one.concept}
"""The concept and unit of those that are reported."""

EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
SUMMARY = Code("121111", "DCM", "Summary")
URGENT = Code("urgent", PRIVATE, "Urgent referral")
OTHER_FINDING = Code("other-finding", PRIVATE, "Other finding")
NOTICE = Code("notice", PRIVATE, "Notice")

# The frame of TID 1500, and of the templates that it includes.
TITLE = Code("126000", "DCM", "Imaging Measurement Report")
LANGUAGE = Code("121049", "DCM", "Language of Content Item and Descendants")
ENGLISH = Code("en-US", "RFC5646", "English (United States)")
OBSERVER_TYPE = Code("121005", "DCM", "Observer Type")
PERSON = Code("121006", "DCM", "Person")
PERSON_NAME = Code("121008", "DCM", "Person Observer Name")
ORGANIZATION = Code("121009", "DCM", "Person Observer's Organization Name")
DEVICE = Code("121007", "DCM", "Device")
DEVICE_UID = Code("121012", "DCM", "Device Observer UID")
DEVICE_NAME = Code("121013", "DCM", "Device Observer Name")
PROCEDURE_REPORTED = Code("121058", "DCM", "Procedure reported")
LIBRARY = Code("111028", "DCM", "Image Library")
LIBRARY_GROUP = Code("126200", "DCM", "Image Library Group")
SOURCE = Code("260753009", "SCT", "Source")
MODALITY = Code("121139", "DCM", "Modality")
PHOTOGRAPHY = Code("OP", "DCM", "Ophthalmic Photography")
ROWS = Code("110910", "DCM", "Pixel Data Rows")
COLUMNS = Code("110911", "DCM", "Pixel Data Columns")
PIXELS = Code("{pixels}", "UCUM", "Pixels")
IMAGING_MEASUREMENTS = Code("126010", "DCM", "Imaging Measurements")
GROUP = Code("125007", "DCM", "Measurement Group")
TRACKING_NAME = Code("112039", "DCM", "Tracking Identifier")
TRACKING_UID = Code("112040", "DCM", "Tracking Unique Identifier")
FINDING = Code("121071", "DCM", "Finding")
FINDING_SITE = Code("363698007", "SCT", "Finding Site")
LATERALITY = Code("272741003", "SCT", "Laterality")
ALGORITHM_NAME = Code("111001", "DCM", "Algorithm Name")
ALGORITHM_VERSION = Code("111003", "DCM", "Algorithm Version")
REGION = Code("111030", "DCM", "Image Region")
MEASURED_IMAGE = Code("121112", "DCM", "Source of Measurement")

PROCESSING = Code("109102", "DCM", "Processing Equipment")
REPLACED = Code("121360", "DCM", "Replaced report")
REJECTED = Code("113037", "DCM", "Rejected for Patient Safety Reasons")
