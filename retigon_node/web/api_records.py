"""What the results API answers. These models are its OpenAPI description."""

from datetime import UTC, datetime

from pydantic import BaseModel, Field

from retigon_node.chart.standing import EyeStanding, Recommendation, Standing
from retigon_node.findings import Eye, Outcome
from retigon_node.reports import visit, wording
from retigon_node.settings.advice import Advice
from retigon_node.text import RESEARCH_NOTICE, SCOPE_NOTICE, calendar_date, person


class Patient(BaseModel):
    """As the patient is known now, after any merge or correction."""

    id: str
    issuer: str
    universal_issuer: str
    name: str = Field(description="A DICOM person name: `Family^Given`.")
    birth_date: str = Field(description="`YYYY-MM-DD`, or empty.")


class Study(BaseModel):
    uid: str
    date: str = Field(description="`YYYY-MM-DD`, or empty.")
    accession_number: str
    placer_order: str
    filler_order: str


class Signature(BaseModel):
    signer: str
    signed_at: datetime
    urgent: bool
    other_finding: str = Field(description="A reason to refer, whatever the outcome for glaucoma.")
    comment: str


class EyeResult(BaseModel):
    eye: Eye
    outcome: Outcome
    text: str
    case: int = Field(description="The photograph that speaks for the eye.")
    sop_instance_uid: str
    photographs: int
    score: float | None = Field(description=f"From 0 to 1; null once signed. {wording.SCORE_NOTE}")
    vcdr: float | None = Field(description="The model's vertical cup-to-disc ratio.")
    model: str | None
    signature: Signature | None = Field(description="Null while the result is automatic.")


class VisitResult(BaseModel):
    """A visit with nothing in the chart has only its number: drop whatever you hold of it."""

    visit: int
    recommendation: Recommendation | None = None
    text: str | None = None
    signed: bool = Field(default=False, description="A clinician has signed every eye.")
    patient: Patient | None = None
    study: Study | None = None
    eyes: list[EyeResult] = []
    not_assessed: list[Eye] = []


class Page(BaseModel):
    results: list[VisitResult]
    next: str = Field(description="Pass it as `after` for the next page, now or later.")
    more: bool = Field(description="False once you have caught up.")


class Problem(BaseModel):
    detail: str


class Search(BaseModel):
    patient_id: str = Field(min_length=1, max_length=256, pattern=r"^[^\x00]*$")
    issuer: str | None = Field(default=None, description="Needed where several patients have that ID.")


def _eye(eye: EyeStanding) -> EyeResult:
    assert eye.lead and eye.lead.result.outcome
    case, signed, finding = eye.lead.case, eye.lead.signature, eye.lead.result.finding
    signature = signed and Signature(
        signer=person(signed.signer),
        signed_at=datetime.fromtimestamp(signed.signed_at, UTC),
        urgent=signed.urgent,
        other_finding=signed.other_finding,
        comment=signed.comment,
    )
    return EyeResult(
        eye=eye.eye,
        outcome=eye.lead.result.outcome,
        text=" ".join([wording.statement(eye.lead.result, case.header), *visit.other_photographs(eye)]),
        case=case.id,
        sop_instance_uid=case.header.sop_instance_uid,
        photographs=len(eye.photographs),
        score=finding.probability if finding and not signed else None,
        vcdr=visit.cup_to_disc(eye.lead),
        model=finding.model if finding else None,
        signature=signature,
    )


def visit_result(standing: Standing, advice: Advice) -> VisitResult:
    if standing.visit.forgotten or not (advised := visit.advised(standing, advice)):
        return VisitResult(visit=standing.visit.id)
    identity, header = standing.visit.identity, standing.charted[0].case.header
    return VisitResult(
        visit=standing.visit.id,
        recommendation=standing.recommendation,
        text=f"{advised} {SCOPE_NOTICE} {RESEARCH_NOTICE}",
        signed=standing.is_signed,
        patient=Patient(
            id=identity.patient_id,
            issuer=identity.issuer,
            universal_issuer=identity.universal_issuer,
            name=identity.patient_name,
            birth_date=calendar_date(identity.birth_date),
        ),
        study=Study(
            uid=header.study_uid,
            date=calendar_date(header.study_date),
            accession_number=header.accession_number,
            placer_order=header.placer_order,
            filler_order=header.filler_order,
        ),
        eyes=[_eye(eye) for eye in standing.eyes if eye.lead],
        not_assessed=standing.unassessed,
    )
