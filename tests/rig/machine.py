"""A state machine over the whole chart. It checks the promises from what the destinations hold.

Intake, the database, the reconciler, the builders and the couriers are real. The model says what it is told
to, a PDF is left as the HTML that it is made from, and the destinations are in memory, so that it runs
quickly.
"""

import sys
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from PIL import Image

from retigon_node.delivery.transport import Answer, Fate
from retigon_node.errors import RefusedError
from retigon_node.findings import Outcome
from retigon_node.services import corrections, forgetting, patients, referrals, requeue
from retigon_node.services.patients import Naming
from retigon_node.store import leases
from retigon_node.store.tables import metadata
from tests.rig.oracle import SUSPECTED, Oracle, Sent
from tests.rig.pacs import standing
from tests.rig.photographs import content, jpeg, photograph, read, source_of
from tests.rig.visits import finding

PATIENTS, EYES = ("PATIENT-A", "PATIENT-B", "PATIENT-C"), ("L", "R")
SAID = {"suspected": SUSPECTED}
outcomes = st.sampled_from([SUSPECTED, "no_glaucoma", "uncertain", "ungradable"])
verdicts = st.sampled_from([SUSPECTED, "no_glaucoma", "ungradable"])
moods = st.sampled_from(["well", "well", "busy", "loses answers", "loses objects"])
picks = st.integers(0, 99)
needs_photographs = precondition(lambda self: self.oracle.sent)


class Crash(BaseException):
    """Nothing catches it, as nothing catches SIGKILL."""


@cache
def stream(picture, quality=92):
    coarse = np.random.default_rng(picture).integers(40, 220, (24, 24, 3), dtype=np.uint8)
    return jpeg(Image.fromarray(coarse).resize((192, 192), Image.Resampling.BICUBIC), quality=quality)


class Destination:
    """Keeps the first object under each UID, as Orthanc does."""

    def __init__(self):
        self.held, self.offered, self.mood, self.meanwhile = {}, {}, "well", None

    def open(self, parcels):
        pass

    close = probe = lambda self: None

    def send(self, parcel, data):
        assert self.offered.setdefault(parcel.uid, data) == data, "promise 3: a retry sends the same bytes"
        if self.mood in ("well", "loses answers"):
            self.held.setdefault(parcel.uid, data)
        if action := self.meanwhile:
            self.meanwhile = None
            action()
        return Answer({"well": Fate.STORED, "busy": Fate.BUSY}.get(self.mood, Fate.UNKNOWN), self.mood)

    def standing(self, modality):
        return standing([one for one in map(read, self.held.values()) if one.Modality == modality])


def where(dataset):
    return dataset.PatientID, dataset.StudyInstanceUID


class Chart(RuleBasedStateMachine):
    node = None
    """Set by `explore`."""

    def destinations(self, sr_class="comprehensive"):
        """The node's configuration of them. A subclass can add its own, and check them in `check`."""
        archive = {"ae_title": "PACS", "host": "127.0.0.1", "port": 1}
        return [
            archive | {"name": "pacs", "send": ["sr", "pdf"], "sr_class": sr_class},
            archive | {"name": "vna", "send": ["sr", "rejection"]},
        ]

    def __init__(self):
        super().__init__()
        self.oracle, self.outcome, self.sr_class = Oracle(), None, "comprehensive"
        self.peers = {entry["name"]: Destination() for entry in self.destinations()}
        self.patch = pytest.MonkeyPatch()
        self.patch.setattr("retigon_node.worker.loop.load_bundle", lambda _: None)
        self.patch.setattr("retigon_node.worker.loop.Model", lambda *_: "model")
        self.patch.setattr("retigon_node.worker.loop.grade", lambda *_: [finding(Outcome(self.outcome))])
        self.patch.setattr("retigon_node.reports.summary.render_pdf", str.encode)
        self.patch.setattr("retigon_node.reports.summary._pictures", lambda *_: {})
        self.patch.setattr("retigon_node.delivery.courier.transport_for", lambda _, to: self.peers[to.name])
        self.configure()
        with self.node.store.write() as db:
            for table in reversed(metadata.sorted_tables):
                if table.name not in ("node", "counts"):
                    db.execute(table.delete())
        for path in self.node.store.files.listing():
            path.unlink()

    def teardown(self):
        self.patch.undo()

    def configure(self):
        self.node.configure(destinations=self.destinations(self.sr_class), shadow=self.oracle.shadow)

    def pick(self, number):
        return self.oracle.sent[number % len(self.oracle.sent)]

    @contextmanager
    def change(self):
        """The oracle follows only what the node did not refuse."""
        held = [one for one in self.oracle.sent if self.oracle.is_held(one)]
        with suppress(RefusedError):
            yield self.node.acting()
        self.oracle.after_change(held)

    def restart(self):
        with self.node.store.write() as db:
            for holder in ("worker", "courier"):
                leases.give_back(db, holder, crashed=False)
        self.configure()

    def grade(self, outcome, *, crash=False):
        """Reports for other visits may stay unbuilt."""
        self.outcome = outcome
        if crash:
            with pytest.MonkeyPatch.context() as patch, suppress(Crash):
                patch.setattr("retigon_node.store.derived.update_visit", lambda *_: self.crash())
                self.node.work()
            self.restart()
        while self.node.sql("SELECT id FROM cases WHERE state = 'queued'"):
            self.node.worker.step()

    def crash(self):
        raise Crash

    def arrive(self, picture, patient_id, eye, study, uid, outcome, *, quality=92, crash=False):
        oracle, key = self.oracle, (picture, patient_id, eye, study, uid)
        names = {"PatientID": patient_id, "PatientName": f"Name-of-{patient_id}^X", "ImageLaterality": eye}
        sent = photograph(stream(picture, quality), StudyInstanceUID=study, SOPInstanceUID=uid, **names)
        with self.change():
            [receipt] = self.node.receive(sent)
            if receipt.is_dropped:
                assert any(gone.patient_id == patient_id for gone in oracle.erased), (
                    "promise 9: it was dropped"
                )
                return
            self.grade(outcome, crash=crash)
            if known := [p for p in oracle.sent if (p.picture, p.patient_id, p.eye, p.study, p.uid) == key]:
                known[0].silent &= oracle.shadow
            else:
                [(case,)] = self.node.sql("SELECT max(id) FROM cases")
                oracle.sent.append(
                    Sent(case, *key, model=outcome, silent=oracle.shadow, arrived=next(oracle.clock))
                )

    def new_uid(self):
        return f"1.2.3.{next(self.oracle.clock)}"

    @initialize(outcome=outcomes)
    def start(self, outcome):
        self.photograph(PATIENTS[0], "L", outcome, crash=False)

    @rule(
        patient_id=st.sampled_from(PATIENTS), eye=st.sampled_from(EYES), outcome=outcomes, crash=st.booleans()
    )
    def photograph(self, patient_id, eye, outcome, crash):
        self.arrive(
            next(self.oracle.clock), patient_id, eye, self.new_uid(), self.new_uid(), outcome, crash=crash
        )

    @needs_photographs
    @rule(number=picks, eye=st.sampled_from(EYES), outcome=outcomes)
    def retake(self, number, eye, outcome):
        one = self.pick(number)
        self.arrive(next(self.oracle.clock), one.patient_id, eye, one.study, self.new_uid(), outcome)

    @needs_photographs
    @rule(number=picks, quality=st.sampled_from([92, 88]))
    def duplicate(self, number, quality):
        one = self.pick(number)
        self.arrive(one.picture, one.patient_id, one.eye, one.study, one.uid, one.model, quality=quality)

    @needs_photographs
    @rule(
        number=picks,
        label=st.sampled_from([*PATIENTS, "other eye"]),
        same_uids=st.booleans(),
        quality=st.sampled_from([92, 88]),
        outcome=outcomes,
    )
    def forward_corrected(self, number, label, same_uids, quality, outcome):
        one = self.pick(number)
        patient_id, eye = (label, one.eye) if label in PATIENTS else (one.patient_id, EYES[one.eye == "L"])
        uids = (one.study, one.uid) if same_uids and label in PATIENTS else (self.new_uid(), self.new_uid())
        self.arrive(one.picture, patient_id, eye, *uids, outcome, quality=quality)

    @needs_photographs
    @rule(number=picks, verdict=verdicts)
    def sign(self, number, verdict):
        one, oracle = self.pick(number), self.oracle
        covered = [copy for seen in oracle.eye(one) for copy in (seen, *oracle.replaced(seen))]
        with self.change():
            self.node.sign(one.case, Outcome(verdict), comment=f"Note-on-{one.patient_id}")
            assert oracle.result(one), "promise 7: what is not in the chart was signed"
            signature = (next(oracle.clock), verdict)
            for copy in covered:
                copy.signed = signature

    @needs_photographs
    @rule(number=picks)
    def note_referral(self, number):
        one, oracle = self.pick(number), self.oracle
        with self.change() as user:
            referrals.record_referral(user, one.case, f"Note-on-{one.patient_id}")
            for seen in (p for p in oracle.eye(one) if oracle.result(p)[0] == SUSPECTED):
                for copy in (seen, *oracle.replaced(seen)):
                    copy.noted.add(oracle.signature(seen))

    @needs_photographs
    @rule(number=picks, outcome=outcomes, crash=st.booleans())
    def reanalyse(self, number, outcome, crash):
        one = self.pick(number)
        with self.change() as user:
            [(_, action)] = requeue.reanalyse(user, [one.case])
            self.grade(outcome, crash=crash)
            if action.changes and self.oracle.shadow and not one.silent:
                one.in_shadow_only = outcome
            elif action.changes:
                one.model, one.in_shadow_only = outcome, None

    @needs_photographs
    @rule(number=picks, whole_visit=st.booleans())
    def withdraw_or_restore(self, number, whole_visit):
        one, oracle = self.pick(number), self.oracle
        visit, target = (
            (one.patient_id, one.study),
            corrections.Target(case_id=one.case, whole_visit=whole_visit),
        )
        chosen = [p for p in oracle.sent if (p.patient_id, p.study) == visit] if whole_visit else [one]
        with self.change() as user:
            if one.withdrawal:
                corrections.restore(user, target)
                if whole_visit and visit in oracle.withdrawn_after:
                    chosen = [p for p in chosen if p.with_its_visit]
                marks = {(p.withdrawal, p.picture) for p in chosen}
                for copy in (p for p in oracle.sent if (p.withdrawal, p.picture) in marks):
                    copy.withdrawal = None
                oracle.withdrawn_after.pop(visit if whole_visit else None, None)
                return
            live = (p for p in chosen if not (p.withdrawal or oracle.is_replaced(p)))
            covered, mark = [copy for p in live for copy in (p, *oracle.replaced(p))], next(oracle.clock)
            corrections.withdraw(user, target, "")
            for copy in covered:
                copy.withdrawal, copy.with_its_visit = mark, whole_visit
            if whole_visit:
                oracle.withdrawn_after[visit] = chosen[-1].case

    @needs_photographs
    @rule(number=picks)
    def confirm(self, number):
        one = self.pick(number)
        with self.change() as user:
            one.confirmed |= bool(corrections.confirm(user, [one.case]))

    @needs_photographs
    @rule(number=picks)
    def release(self, number):
        one = self.pick(number)
        with self.change() as user:
            list(requeue.release(user, [one.case]))
            one.model, one.in_shadow_only = one.in_shadow_only or one.model, None
            one.silent, one.released = False, True

    @needs_photographs
    @rule(first=picks, second=picks)
    def merge(self, first, second):
        old, into = self.pick(first), self.pick(second)
        with self.change() as user:
            patients.merge(user, Naming(f"#{old.case}"), Naming(f"#{into.case}"))
            self.oracle.merged_into[self.oracle.patient(old.patient_id)] = self.oracle.patient(
                into.patient_id
            )

    @precondition(lambda self: self.oracle.merged_into)
    @rule(number=picks)
    def split(self, number):
        patient_id = sorted(self.oracle.merged_into)[number % len(self.oracle.merged_into)]
        with self.change() as user:
            patients.split(user, Naming(patient_id))
            del self.oracle.merged_into[patient_id]

    @precondition(lambda self: len(self.oracle.sent) > 3 and not self.oracle.erased)
    @rule(number=picks)
    def erase(self, number):
        one, oracle = self.pick(number), self.oracle
        theirs = [p for p in oracle.sent if oracle.patient(p.patient_id) == oracle.patient(one.patient_id)]
        with self.change() as user:
            forgetting.erase(user, Naming(one.patient_id), "Asked for.")
            doubted = (
                p for p in oracle.sent if oracle.in_doubt(p) and set(oracle.doubted_by(p)) & set(theirs)
            )
            oracle.orphans |= set(doubted)
            oracle.erased, oracle.sent = theirs, [p for p in oracle.sent if p not in theirs]
            for gone in theirs:
                oracle.merged_into.pop(gone.patient_id, None)
        if self.node.store.is_sqlite:
            files = (path for path in self.node.settings.data_dir.rglob("*") if path.is_file())
            # Reading the database in this process would drop its locks, but nothing else has it open.
            stored = b"".join(path.read_bytes() for path in files if not path.name.endswith("-shm"))
            assert f"Name-of-{one.patient_id}".encode() not in stored, "promise 9: an erased name remains"

    @rule(shadow=st.booleans(), sr_class=st.sampled_from(["comprehensive", "enhanced"]))
    def change_settings(self, shadow, sr_class):
        self.oracle.shadow, self.sr_class = shadow, sr_class
        self.restart()

    @rule(
        data=st.data(),
        builds=st.booleans(),
        meanwhile=st.sampled_from(["", "", "crash", "sign"]),
        number=picks,
        verdict=verdicts,
    )
    def send(self, data, builds, meanwhile, number, verdict):
        """One batch to each destination, as it happens to be.

        Something may happen while it is on the wire.
        """
        if builds:
            self.node.sql("UPDATE changes SET not_before = 0")
            self.node.work()

        def sign():
            if self.oracle.sent:
                self.sign(number, verdict)
                self.node.work()

        self.node.sql("UPDATE deliveries SET not_before = 0, strikes = 0")
        for courier in self.node.couriers:
            peer = self.peers[courier.destination.name]
            peer.mood, peer.meanwhile = data.draw(moods), {"crash": self.crash, "sign": sign}.get(meanwhile)
            with pytest.MonkeyPatch.context() as patch, suppress(Crash):
                if meanwhile == "crash":
                    patch.setattr(courier, "_record", lambda: None)
                courier.send_due()
            peer.mood, peer.meanwhile = "well", None
        if meanwhile == "crash":
            self.restart()

    @rule()
    def settle(self):
        self.node.sql("UPDATE deliveries SET strikes = 0")
        for _ in range(2):
            self.node.settle()
        assert not self.node.sql("SELECT error FROM changes")
        assert not self.node.sql("SELECT error FROM deliveries WHERE state IN ('waiting', 'failed')")
        self.check()

    def visits(self):
        """The outcomes that should stand in each visit that has a photograph."""
        visits = {(one.patient_id, one.study): [] for one in self.oracle.sent}
        for one in self.oracle.sent:
            visits[one.patient_id, one.study] += [result[0]] if (result := self.oracle.result(one)) else []
        return visits

    def check(self):
        for name in ("pacs", "vna"):
            self.check_reports(self.peers[name])
        self.check_summaries(self.peers["pacs"])
        self.check_rejections(self.peers["vna"])
        self.check_lists()
        for one in self.oracle.sent:
            assert self.node.store.files.is_whole(self.node.case(one.case).case.file), "promise 9"

    def check_reports(self, peer):
        oracle = self.oracle
        # Whatever was made for an erased patient stays as it was, and may have replaced another's report.
        gone = {(p.patient_id, p.study, p.uid) for p in oracle.erased}
        sources = {(p.patient_id, p.study, p.uid): p for p in oracle.sent}
        stands = {key: [] for key in sources}
        for report in map(read, peer.held.values()):
            if report.Modality == "SR" and (key := (*where(report), source_of(report))) not in gone:
                assert key in sources, "promise 6: a report is not under its photograph's patient and study"
                assert sources[key].ever_free or content(report)["outcome"] == "withdrawn", "promise 6: doubt"
                assert {"L": "left", "R": "right"}[sources[key].eye] in report.SeriesDescription, (
                    "promise 6: eye"
                )
        for report in peer.standing("SR"):
            if (key := (*where(report), source_of(report))) not in gone:
                said = content(report)["outcome"]
                stands[key].append((SAID.get(said, said), report.VerificationFlag == "VERIFIED"))
        for key, one in sources.items():
            expected, found = oracle.result(one), stands[key]
            assert len(found) <= 1, f"promise 3: several results stand for case {one.case}"
            verdict = next((result for result in found if result[0] != "withdrawn"), None)
            promise = 7 if expected and expected[1] else 3
            assert verdict == expected, f"promise {promise}: case {one.case} has {verdict}, not {expected}"

    def check_summaries(self, peer):
        gone = {(p.patient_id, p.study) for p in self.oracle.erased}
        for visit, results in self.visits().items():
            pages = [one for one in peer.standing("DOC") if where(one) == visit]
            live = [
                one.EncapsulatedDocument.decode() for one in pages if "WITHDRAWN" not in one.SeriesDescription
            ]
            if visit not in gone:
                assert len(pages) <= 1 and len(live) == bool(results), f"promise 3: the summaries of {visit}"
                for page in live:
                    assert ("<h2>Refer" in page) == (SUSPECTED in results), "promise 3: a stale summary"

    def check_rejections(self, peer):
        notes = (one for one in map(read, peer.held.values()) if one.Modality == "KO")
        rejected = {
            e.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for one in notes for e in one.ContentSequence
        }
        withdrawn = {(p.patient_id, p.study, p.uid) for p in self.oracle.sent if p.withdrawal}
        gone = {(p.patient_id, p.study, p.uid) for p in self.oracle.erased}
        current = {report.SOPInstanceUID for report in peer.standing("SR")}
        for report in (one for one in map(read, peer.held.values()) if one.Modality == "SR"):
            key = (*where(report), source_of(report))
            if content(report)["outcome"] == "withdrawn" or key in gone:
                continue
            if key in withdrawn:
                assert report.SOPInstanceUID in rejected, "promise 3: a withdrawn result is not rejected"
            elif report.SOPInstanceUID in current:
                assert report.SOPInstanceUID not in rejected, "promise 3: the current result is rejected"

    def check_lists(self):
        by_case = {one.case: (one.study, one.patient_id, one.eye) for one in self.oracle.sent}
        suspected = {by_case[one.case] for one in self.oracle.sent if self.oracle.needs_referral(one)}
        assert {by_case[case] for case in self.node.referrals()} == suspected, "promise 8"
        held = {by_case[one.case] for one in self.oracle.sent if self.oracle.is_held(one)}
        assert {by_case[case] for case, reason in self.node.worklist() if reason == "hold"} == held, (
            "promise 6"
        )


def explore(node, *, runs, steps, machine=Chart, seeded=True, shrink=False):
    """Raises `AssertionError`, which names the promise, if one is broken. Every run ends by settling."""

    class Run(machine):
        def teardown(self):
            try:
                if not sys.exception():
                    self.settle()
            finally:
                super().teardown()

    Run.node = node
    phases = [Phase.generate, Phase.shrink] if shrink else [Phase.generate]
    options = {"max_examples": runs, "stateful_step_count": steps, "derandomize": seeded, "phases": phases}
    lenient = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(Run, settings=settings(**options, **lenient, report_multiple_bugs=False))
