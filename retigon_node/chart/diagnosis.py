"""How a referral ended."""

from enum import StrEnum


class Diagnosis(StrEnum):
    """What the clinic found."""

    GLAUCOMA = "glaucoma"
    SUSPECT = "glaucoma_suspect"
    OTHER = "other_disease"
    NONE = "no_disease"

    @property
    def label(self) -> str:
        return {
            Diagnosis.GLAUCOMA: "Glaucoma",
            Diagnosis.SUSPECT: "Glaucoma suspect or ocular hypertension",
            Diagnosis.OTHER: "Other eye disease",
            Diagnosis.NONE: "No eye disease",
        }[self]
