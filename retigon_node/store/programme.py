"""Counts for the programme page. A period is its first and last visit date, as DICOM writes them."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Table, case, func, select

from retigon_node.chart.diagnosis import Diagnosis
from retigon_node.chart.facts import Step
from retigon_node.chart.rates import Rate
from retigon_node.chart.standing import Place, Reason
from retigon_node.findings import Outcome
from retigon_node.store.tables.chart import (
    analyses,
    cases,
    decisions,
    events,
    handlings,
    identities,
    instances,
    referral_steps,
    referrals,
    reviews,
    visits,
)
from retigon_node.store.tables.desk import labels

Period = tuple[str, str]


@dataclass(frozen=True)
class Screened:
    patients: int
    visits: int
    photographs: int


@dataclass(frozen=True)
class Referred:
    """Numbers of patients."""

    patients: int
    waiting: int
    seen: int
    diagnoses: dict[Diagnosis, int]


@dataclass(frozen=True)
class Reading:
    """A photograph that a person read without the model's answer."""

    patient: int
    model: Outcome
    reader: Outcome


_PATIENT = func.coalesce(identities.c.owner_id, -visits.c.id)
"""Retention has left each old visit without a patient, so it counts as one of its own."""
# Adding "" keeps the planner on the period's index.
_PLACE = cases.c.place + ""


def _within(period: Period, table: Table, *columns: Any) -> Select[*tuple[Any, ...]]:
    return (
        select(*columns)
        .join_from(visits, table, table.c.visit_id == visits.c.id)
        .outerjoin(identities, identities.c.id == visits.c.identity_id)
        .where(visits.c.study_date.between(*period))
    )


def screened(db: Connection, period: Period) -> dict[Place, Screened]:
    """For the chart, and for what was graded in silence."""
    counts = (func.count(_PATIENT.distinct()), func.count(visits.c.id.distinct()), func.count())
    query = _within(period, cases, cases.c.place, *counts).where(_PLACE.in_([Place.CHART, Place.SILENT]))
    graded = query.where(cases.c.outcome + "" != Outcome.DECLINED).group_by(cases.c.place)
    found = {Place(place): Screened(*numbers) for place, *numbers in db.execute(graded)}
    return dict.fromkeys((Place.CHART, Place.SILENT), Screened(0, 0, 0)) | found


def ungradable_by_camera(db: Connection, period: Period) -> dict[str, Rate]:
    """Of photographs, silent ones included."""
    ungradable = func.count(case((cases.c.outcome == Outcome.UNGRADABLE, 1)))
    each = (
        _within(period, cases, instances.c.camera, ungradable.label("h"), func.count().label("n"))
        .join(instances, instances.c.id == cases.c.instance_id)
        .where(_PLACE.in_([Place.CHART, Place.SILENT]), cases.c.outcome + "" != Outcome.DECLINED)
        .group_by(_PATIENT, instances.c.camera)
        .subquery()
    )
    h, n = each.c["h", "n"]
    sums = select(each.c.camera, *map(func.sum, (h, n, h * h, h * n, n * n)))
    return {
        camera: Rate(*map(int, numbers))
        for camera, *numbers in db.execute(sums.group_by(each.c.camera).order_by(each.c.camera))
    }


def review_times(db: Connection, period: Period) -> dict[Reason, list[float | None]]:
    """Seconds from each item's opening to its signature; None for one that still waits."""
    query = _within(period, reviews, reviews.c.reason, reviews.c.closed_at - reviews.c.opened_at)
    found: dict[Reason, list[float | None]] = defaultdict(list)
    for reason, seconds in db.execute(query.where(func.coalesce(reviews.c.closure, "signed") == "signed")):
        found[Reason(reason)].append(seconds)
    return {reason: found[reason] for reason in Reason if reason in found}


def referred(db: Connection, period: Period) -> Referred:
    """Those whose reason stands. Each patient's latest diagnosis counts."""
    standing = ~referrals.c.overruled
    eyes = db.execute(_within(period, referrals, _PATIENT, referrals.c.step).where(standing)).all()
    seen = (
        _within(period, referrals, _PATIENT, referral_steps.c.diagnosis)
        .join(handlings, handlings.c.case_id == referrals.c.case_id)
        .join(referral_steps, referral_steps.c.id == handlings.c.step_id)
        .where(standing, referral_steps.c.step == Step.SEEN)
        .order_by(referral_steps.c.id)
    )
    examined = db.execute(seen).all()
    latest = Counter({patient: diagnosis for patient, diagnosis in examined if diagnosis}.values())
    return Referred(
        patients=len({patient for patient, _ in eyes}),
        waiting=len({patient for patient, step in eyes if step in (Step.TO_CONTACT, Step.BOOKED)}),
        seen=len({patient for patient, _ in examined}),
        diagnoses={diagnosis: latest[diagnosis] for diagnosis in Diagnosis},
    )


def _readings(period: Period, verdict: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    query = _within(period, cases, _PATIENT, analyses.c.outcome, verdict)
    return query.join(analyses, analyses.c.id == cases.c.analysis_id)


def _read(db: Connection, query: Select[*tuple[Any, ...]]) -> list[Reading]:
    return [Reading(patient, Outcome(model), Outcome(reader)) for patient, model, reader in db.execute(query)]


def audited(db: Connection, period: Period) -> list[Reading]:
    """By the first signature, since the model's answer is in view for an amendment."""
    signed = (events.c.case_id == cases.c.id) & (events.c.action == "signed")
    first = select(events.c.detail).where(signed).order_by(events.c.id).limit(1).scalar_subquery()
    query = _readings(period, func.coalesce(func.nullif(first, ""), decisions.c.verdict))
    query = query.join(decisions, decisions.c.id == cases.c.decision_id)
    # An index tells which visits have a signature, so the cases of the many others are never read.
    any_decision = decisions.alias()
    query = query.where(select(any_decision.c.id).where(any_decision.c.visit_id == visits.c.id).exists())
    return _read(db, query.where(cases.c.audit, decisions.c.selection == "random", _PLACE == Place.CHART))


def labelled(db: Connection, period: Period) -> list[Reading]:
    query = _readings(period, labels.c.label).join(labels, labels.c.case_id == cases.c.id)
    # Starting from the few visits that have a label spares reading every case of the period.
    given = cases.alias()
    query = query.where(
        visits.c.id.in_(
            select(given.c.visit_id).where(given.c.id.in_(select(labels.c.case_id).correlate(None)))
        )
    )
    return _read(db, query.where(labels.c.label.is_not(None), _PLACE.in_([Place.CHART, Place.SILENT])))
