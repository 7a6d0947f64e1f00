"""The chart's state machine, briefly, and proof that it notices each promise being broken."""

from dataclasses import replace

import pytest

from retigon_node.chart import copies, plan, standing
from retigon_node.store import forgetting
from tests.rig.machine import Chart, explore
from tests.rig.machine_with_records import ChartWithRecords
from tests.rig.oracle import SUSPECTED


def test_the_promises_hold(either):
    explore(either, runs=10, steps=30, machine=ChartWithRecords)


def scripted(machine):
    """A signed, noted and amended positive, forwarded again under another ID, merged, and at last erased."""
    machine.start(SUSPECTED)
    machine.settle()
    machine.note_referral(0)
    machine.sign(0, SUSPECTED)
    machine.settle()
    machine.forward_corrected(0, "PATIENT-B", same_uids=False, quality=88, outcome="no_glaucoma")
    machine.settle()
    machine.merge(0, 1)
    machine.settle()
    machine.erase(0)


def cite_nothing(patch):
    missing = plan.Missing
    patch.setattr(plan, "Missing", lambda **parts: missing(**parts | {"replaces": frozenset()}))
    patch.setattr(plan._Destination, "_serves", lambda self, one, basis, _: one.basis == basis)


def hold_nothing(patch):
    patch.setattr(copies, "_doubt", lambda *_: None)


def keep_signatures_to_their_case(patch):
    of_photograph = copies.Copies.of_photograph

    def unsigned(self, case):
        return [one if one is case else replace(one, signature=None) for one in of_photograph(self, case)]

    patch.setattr(copies.Copies, "of_photograph", unsigned)


def let_any_note_close_a_referral(patch):
    photograph = standing._photograph

    def handled(case, *more):
        return replace(photograph(case, *more), handling=max(case.handlings, default=None))

    patch.setattr(standing, "_photograph", handled)


def keep_erased_names(patch):
    patch.setattr(forgetting, "_drop_patient_if_unseen", lambda *_: set())


@pytest.mark.parametrize(
    ("promise", "sabotage"),
    [
        (3, cite_nothing),
        (6, hold_nothing),
        (7, keep_signatures_to_their_case),
        (8, let_any_note_close_a_referral),
        (9, keep_erased_names),
    ],
)
def test_a_promise_that_is_broken_on_purpose_is_noticed(node, stack, monkeypatch, promise, sabotage):
    monkeypatch.setattr(Chart, "node", node)
    sabotage(monkeypatch)
    stack.callback((machine := Chart()).teardown)
    with pytest.raises(AssertionError, match=f"^promise {promise}"):
        scripted(machine)


def test_the_script_breaks_no_promise_by_itself(node, stack, monkeypatch):
    monkeypatch.setattr(Chart, "node", node)
    stack.callback((machine := Chart()).teardown)
    scripted(machine)
    assert len(machine.oracle.erased) == 2
