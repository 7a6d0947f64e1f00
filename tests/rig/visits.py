"""Facts made by hand, so that a builder is tested with no database and no model."""

import math
from dataclasses import replace
from functools import cache

from retigon_node.chart.contents import VisitContent
from retigon_node.chart.facts import Case, Visit
from retigon_node.chart.standing import standing
from retigon_node.findings import Disc, Eye, Finding, Outcome, Saliency
from retigon_node.headers import Header
from retigon_node.images import Photo
from retigon_node.records import Decision
from retigon_node.sample import sample_photo

SIGNED_AT = 1_798_887_600.0
HEADER = Header(
    sop_class_uid="1.2.840.10008.5.1.4.1.1.77.1.5.1",
    sop_instance_uid="2.25.100",
    series_uid="2.25.20",
    study_uid="2.25.10",
    patient_id="0012345",
    issuer="NORTH",
    universal_issuer="",
    universal_issuer_type="",
    patient_name="Example^Anna",
    birth_date="19600412",
    sex="F",
    study_date="20270102",
    study_time="093000",
    study_id="1",
    accession_number="A77",
    study_description="",
    referring_physician="Sample^Ben",
    eye=Eye.LEFT,
    frames=1,
    rows=1411,
    columns=1411,
    station="ROOM2",
    camera_model="CR-2",
    camera_serial="",
    high_myopia=None,
    ophthalmic=True,
    exclusion=None,
    placer_order="P55",
    filler_order="F66",
    visit_number="V88",
    time_zone="+0100",
)
SCORES = {Outcome.GLAUCOMA_SUSPECTED: 0.8712, Outcome.UNCERTAIN: 0.5034, Outcome.NO_GLAUCOMA: 0.1398}


@cache
def photo(eye=Eye.LEFT):
    pixels = sample_photo().pixels
    return Photo(pixels[:, ::-1].copy() if eye is Eye.RIGHT else pixels)


def finding(outcome, eye=Eye.LEFT, **changes):
    if outcome not in SCORES:
        return Finding(outcome=outcome, model="2027.1", reason="the photograph is blurred: refocus")
    x, score = 1181 if eye is Eye.RIGHT else 230, SCORES[outcome]
    vcdr = round(0.4 + score / 3, 2)

    def ring(radius):
        turns = (step * math.tau / 40 for step in range(40))
        return tuple((x + radius * math.cos(turn), 640 + radius * math.sin(turn)) for turn in turns)

    evidence = (
        180 * (score - 0.5) * math.exp(-(math.dist(divmod(n, 12), (8, 5)) ** 2) / 6) for n in range(144)
    )
    found = Finding(
        outcome=outcome,
        model="2027.1",
        reason="the score is too close to the decision threshold" if outcome is Outcome.UNCERTAIN else None,
        probability=score,
        threshold=0.4721,
        band=(0.3467, 0.6012),
        uncertainty=0.5,
        vcdr=vcdr,
        disc=Disc(x=x, y=640, diameter=200, outline=ring(100), cup_outline=ring(100 * vcdr)),
        saliency=Saliency(side=400, evidence=tuple(map(round, evidence))),
    )
    return replace(found, **changes)


def decision(verdict, number=1, **changes):
    fields = {"signer": "Reader^Cara", "comment": "", "signed_at": SIGNED_AT + number, "id": number}
    return Decision(verdict=verdict, **fields | changes)


def case(number, eye, outcome, header=HEADER, **changes):
    made = Case(
        id=number,
        visit_id=1,
        patient=1,
        identity=1,
        header=replace(header, eye=eye, sop_instance_uid=f"2.25.{100 + number}"),
        eye_key=f"case {number}" if eye is Eye.UNKNOWN else eye.value,
        finding=outcome and finding(outcome, eye),
    )
    return replace(made, **changes)


def stands(*cases):
    return standing(Visit(id=1, patient=1, identity=cases[0].header.identity, cases=cases))


def visit(*cases, **changes):
    content = VisitContent(
        standing=stands(*cases),
        header=cases[0].header,
        withdrawn=False,
        previous=None,
        photo=lambda case: photo(case.header.eye),
        predecessors=(),
        series="5f1d3c9a7be24680ac13",
        amends_final=False,
    )
    return replace(content, **changes)
