"""What the node can make for a destination."""

from dataclasses import dataclass
from enum import Enum, auto

from retigon_node.records import Kind

PHOTOGRAPHS = "photographs"


class Scope(Enum):
    PHOTOGRAPH = auto()
    """One for each photograph, at once."""
    REJECTION = auto()
    """One for each withdrawn photograph, at once, naming what was made from it."""
    VISIT = auto()
    """One for each visit, once it is quiet, filed beside its photographs."""
    PATIENT = auto()
    """One for each visit, once it is quiet, filed in the chart that the patient has now."""


@dataclass(frozen=True)
class Format:
    name: str
    scope: Scope
    kinds: tuple[Kind, ...]
    """A destination chooses one. Each can replace any other."""
    builder: str
    """A function in `worker.builders`, named so that only workers load what it needs."""
    cites: bool = False
    """Whether it is a DICOM document, which names those that it replaces."""

    @property
    def job(self) -> str:
        """A photograph's objects are built together. A visit's are not, so that none holds up another."""
        return PHOTOGRAPHS if self.scope in (Scope.PHOTOGRAPH, Scope.REJECTION) else self.name


FORMATS = (
    Format("sr", Scope.PHOTOGRAPH, (Kind.SR, Kind.ENHANCED_SR, Kind.SR_3D), "report", cites=True),
    Format("image", Scope.PHOTOGRAPH, (Kind.IMAGE,), "picture"),
    Format("rejection", Scope.REJECTION, (Kind.REJECTION,), "rejection"),
    Format("pdf", Scope.VISIT, (Kind.PDF,), "summary", cites=True),
    Format("hl7", Scope.PATIENT, (Kind.HL7,), "hl7"),
    Format("fhir", Scope.PATIENT, (Kind.FHIR,), "fhir"),
)
