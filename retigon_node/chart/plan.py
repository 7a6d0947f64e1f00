"""Compares what should stand with what each destination has or may have, and says what to make and to drop.

Every object records its *basis*, the facts that it tells, and the objects that it replaces. It stays current
while its basis does, so planning again after the plan has been carried out finds nothing to do.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field

from retigon_node.chart.formats import FORMATS, Format, Scope
from retigon_node.chart.standing import Photograph, Place, Standing
from retigon_node.chart.strays import Owed, Stray, of_photograph, of_visit
from retigon_node.findings import Eye
from retigon_node.headers import Reference
from retigon_node.records import Kind

WITHDRAWN = "withdrawn"
"""The basis of an object that only retracts others."""
SIGNED = "signed"


@dataclass(frozen=True, kw_only=True, slots=True)
class Sent:
    """One object, as far as one destination is concerned."""

    delivery_id: int
    object_id: int
    destination: str
    kind: Kind
    visit_id: int
    case_id: int | None
    basis: str
    replaces: frozenset[int]
    recalls: tuple[int, ...]
    """The cases of an earlier visit that it shows for comparison."""
    series: str
    identity_id: int | None
    is_there: bool
    may_be_there: bool
    """It is there, or an attempt went unanswered."""
    is_pending: bool
    """It waits to be sent, or has failed and waits for a person."""

    def tells_of(self, case_ids: Collection[int]) -> bool:
        return any(f" {case_id}{fact}" in f" {self.basis}" for case_id in case_ids for fact in (":a", ":d"))


@dataclass(frozen=True, kw_only=True)
class Missing:
    format: Format
    kind: Kind
    case_id: int | None
    basis: str
    replaces: frozenset[int]
    strays: tuple[Reference, ...] = ()
    """It replaces these too."""
    series: str = ""
    identity_id: int | None = None
    """Whose chart it is for, where that is not its photographs'."""
    destination: str = ""
    history: frozenset[str] = frozenset()
    """The words of every basis in its series that the destination may have seen."""

    @property
    def amends_final(self) -> bool:
        return not self.history.isdisjoint((SIGNED, WITHDRAWN))

    @property
    def sides_told(self) -> frozenset[Eye]:
        return frozenset(eye for eye in Eye if eye in self.history)


@dataclass
class Plan:
    missing: dict[Missing, list[str]] = field(default_factory=lambda: defaultdict(list))
    """With the destinations that lack it."""
    stale: list[Sent] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class _Subject:
    """Something of which exactly one object of a format should stand."""

    own: list[Sent]
    basis: str | None
    """None if there is nothing to tell."""
    case_id: int | None = None
    inherited: Sequence[Sent] = ()
    """Made for copies that it has replaced."""
    passed_on: Sequence[Sent] = ()
    """Its own, which the copies that replaced it will cite."""
    owed: Owed = field(default_factory=Owed)
    series: str = ""
    identity_id: int | None = None


def _told(photograph: Photograph) -> str:
    if photograph.place is not Place.CHART:
        return f"{photograph.case.id}:awaited"
    fact = f"d{photograph.signature.id}" if photograph.signature else f"a{photograph.case.analysis_id}"
    return f"{photograph.case.id}:{fact}"


def _basis(standing: Standing, photographs: Sequence[Photograph], *, renamed: bool) -> str | None:
    if not any(photograph.place is Place.CHART for photograph in photographs):
        return None
    name = [f"@{standing.visit.identity_id}"] if renamed else []
    return " ".join([*map(_told, photographs), *name])


def _photographs(standing: Standing, sent: Sequence[Sent], strays: Sequence[Stray]) -> Iterator[_Subject]:
    of_case: dict[int | None, list[Sent]] = defaultdict(list)
    for one in sent:
        of_case[one.case_id].append(one)
    for photograph in standing.photographs:
        case = photograph.case
        yield _Subject(
            case_id=case.id,
            own=of_case[case.id],
            basis=_basis(standing, [photograph], renamed=standing.corrects_name(case)),
            inherited=[one for old in photograph.replaces for one in of_case[old.id]],
            passed_on=of_case[case.id] if photograph.replaced_by else (),
            owed=of_photograph(strays, standing.visit, case) if strays else Owed(),
        )


def _visit(standing: Standing, sent: Sequence[Sent], strays: Sequence[Stray]) -> Iterator[_Subject]:
    visit = standing.visit
    own = [one for one in sent if one.visit_id == visit.id]
    taken_over = [old.id for photograph in standing.photographs for old in photograph.replaces]
    given_up = [photograph.case.id for photograph in standing.photographs if photograph.replaced_by]
    renamed = standing.corrects_name(visit.cases[0])
    yield _Subject(
        own=own,
        basis=_basis(standing, [*standing.charted, *standing.awaited], renamed=renamed),
        inherited=[one for one in sent if one.visit_id != visit.id and one.tells_of(taken_over)],
        passed_on=[one for one in own if one.tells_of(given_up)],
        owed=of_visit(strays, visit),
    )


def _patient_charts(standing: Standing, sent: Sequence[Sent]) -> Iterator[_Subject]:
    """A result cannot be moved between charts: it is withdrawn from the old one, and filed in the new."""
    visit = standing.visit
    # The study is part of it since a restored node gives out its last visit numbers again.
    name = (visit.id, visit.cases[0].header.study_uid, visit.identity.chart)
    current = hashlib.sha256(repr(name).encode()).hexdigest()[:20]
    by_series: dict[str, list[Sent]] = defaultdict(list)
    for one in sent:
        if one.visit_id == visit.id:
            by_series[one.series].append(one)
    for series, own in by_series.items():
        if series != current:
            yield _Subject(own=own, basis=None, series=series, identity_id=own[-1].identity_id)
    basis = _basis(standing, [*standing.charted, *standing.awaited], renamed=True)
    if basis:
        sides = dict.fromkeys(eye.eye for eye in standing.eyes if eye.lead)
        basis = " ".join([basis, *sides, *([SIGNED] if standing.is_signed else [])])
    yield _Subject(own=by_series[current], basis=basis, series=current, identity_id=visit.identity_id)


class _Destination:
    def __init__(
        self, name: str, wanted: Collection[Kind] | None, sent: list[Sent], disowned: Set[int], plan: Plan
    ) -> None:
        self.disowned = disowned
        self.name, self.wanted, self.sent, self.plan = name, wanted, sent, plan
        self.replaced = {
            i for one in sent if one.is_there and one.kind is not Kind.REJECTION for i in one.replaces
        }
        self.may_be_replaced = {i for one in sent if one.may_be_there for i in one.replaces}

    def of_format(self, format: Format) -> list[Sent]:
        return [one for one in self.sent if one.kind in format.kinds]

    def _kind(self, format: Format) -> Kind | None:
        return next((kind for kind in format.kinds if kind in (self.wanted or ())), None)

    def _serves(self, one: Sent, basis: str | None, standing: frozenset[int]) -> bool:
        if one.basis != basis or not self.disowned.isdisjoint(one.recalls):
            return False
        if not (one.is_there or one.is_pending) or one.object_id in self.may_be_replaced:
            return False
        others = standing - {one.object_id}
        # Until it has left, it can still be made to name only what the destination may have.
        return one.replaces >= others if one.may_be_there else one.replaces == others

    def settle(self, format: Format, subject: _Subject) -> None:
        stands = [
            one
            for one in (*subject.own, *subject.inherited)
            if one.may_be_there and one.object_id not in self.replaced
        ]
        basis = subject.basis or (WITHDRAWN if set(stands) - set(subject.passed_on) else None)
        standing = frozenset(one.object_id for one in stands)
        outdated = 0 if basis == WITHDRAWN else subject.owed.outdates_up_to
        candidates = (one for one in reversed(subject.own) if one.object_id > outdated)
        current = next((one for one in candidates if self._serves(one, basis, standing)), None)
        self.plan.stale += [one for one in subject.own if one.is_pending and one is not current]
        # What a destination has is corrected even when it no longer asks for that format.
        kind = self._kind(format) or (stands[-1].kind if stands and self.wanted is not None else None)
        if basis and kind and not current:
            seen = [one for one in subject.own if one.may_be_there and subject.series]
            missing = Missing(
                format=format,
                kind=kind,
                case_id=subject.case_id,
                basis=basis,
                replaces=standing,
                strays=subject.owed.references,
                series=subject.series,
                identity_id=subject.identity_id,
                destination=self.name if subject.series else "",
                history=frozenset(word for one in seen for word in one.basis.split()),
            )
            self.plan.missing[missing].append(self.name)

    def reject(self, format: Format, standing: Standing) -> None:
        """Only the node's own objects are rejected: a rejected photograph could never be restored."""
        withdrawn = [p.case.id for p in standing.photographs if p.place is Place.WITHDRAWN]
        notes = [one for one in self.of_format(format) if one.visit_id == standing.visit.id]
        self.plan.stale += [one for one in notes if one.is_pending and one.case_id not in withdrawn]
        live = (one for one in notes if one.is_there or (one.is_pending and one.case_id in withdrawn))
        named = {object_id for one in live for object_id in one.replaces}
        if not self._kind(format):
            return
        for case_id in withdrawn:
            rejected = {one.object_id for one in self.sent if one.may_be_there and one.tells_of([case_id])}
            if new := frozenset(rejected - named):
                note = Missing(
                    format=format, kind=Kind.REJECTION, case_id=case_id, basis=WITHDRAWN, replaces=new
                )
                self.plan.missing[note].append(self.name)
            named |= rejected


def plan(
    standing: Standing,
    sent: Sequence[Sent],
    routes: Mapping[str, Collection[Kind]],
    disowned: Set[int],
    strays: Sequence[Stray],
) -> Plan:
    """`sent` is oldest first, and covers the visit and its relatives.

    `routes` has what each destination wants. `disowned` are the recalled cases that have since left this
    patient's chart. `strays` are those of the visit's study.
    """
    result = Plan()
    for name in dict.fromkeys([*routes, *(one.destination for one in sent)]):
        to = _Destination(
            name, routes.get(name), [one for one in sent if one.destination == name], disowned, result
        )
        for format in FORMATS:
            of_format = to.of_format(format)
            if not of_format and set(format.kinds).isdisjoint(routes.get(name, ())):
                continue
            to_cite = strays if format.cites else ()
            match format.scope:
                case Scope.REJECTION:
                    to.reject(format, standing)
                    continue
                case Scope.PHOTOGRAPH:
                    subjects = _photographs(standing, of_format, to_cite)
                case Scope.VISIT:
                    subjects = _visit(standing, of_format, to_cite)
                case Scope.PATIENT:
                    subjects = _patient_charts(standing, of_format)
            for subject in subjects:
                to.settle(format, subject)
    return result
