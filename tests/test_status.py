"""What `status`, the metrics and the operations page say."""

import random
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from retigon_node.daemon.keeper import Keeper
from retigon_node.daemon.roles import Member, Ready, Roll
from retigon_node.findings import Outcome
from retigon_node.intake.senders import refuse
from retigon_node.services.requeue import requeue
from retigon_node.services.running import Running
from retigon_node.store import health
from retigon_node.store.tables.chart import cases
from retigon_node.web import monitoring, operations
from retigon_node.worker import builders
from tests.rig.browser import chromium, click, logged_in, serving
from tests.rig.photographs import blurred, photograph


def as_if_started(node, name="one", **ready):
    """Returns what makes its next heartbeat."""
    keeper = Keeper(node.store, name, Running.of(node.settings, node.config))
    roles = ("listener", "worker", "delivery")
    members = [
        Member(name=f"{name}/{r}", role=r, holder=None, error=None, ready=Ready(**ready)) for r in roles
    ]
    keeper.record(Roll(members, {}))
    return lambda: keeper.record(Roll(members, {}))


def problems(node):
    return "\n".join(node.status()["problems"])


def gauges(node):
    text = monitoring.metrics(node.store, node.settings).body.decode()
    samples = (one for family in text_string_to_metric_families(text) for one in family.samples)
    return {(one.name.removeprefix("retigon_"), *one.labels.values()): one.value for one in samples}


def test_the_running_settings_are_shown_and_an_edit_needs_a_restart(node, pacs):
    beat = as_if_started(node)
    assert problems(node) == ""
    node.configure(shadow=True, destinations=[pacs.destination(name="new")])
    status = node.status()
    assert (status["shadow"], [to["name"] for to in status["destinations"]]) == (False, ["pacs"])
    assert status["problems"] == ["Edited since the node started, so restart needed: destinations, shadow."]
    assert "results are not sent" not in node.cli("status", code=1).stdout
    beat()
    elsewhere = Running.model_validate_json(node.sql("SELECT running FROM processes")[0][0])
    assert elsewhere.model_copy(update={"host": "another"}).edited_keys() == ("destinations", "shadow")
    as_if_started(node, "two")
    assert "machines differ" in problems(node)
    node.sql("DELETE FROM processes WHERE name LIKE 'one/%'")
    node.config.write_text(f"# A comment changes nothing.\n{node.config.read_text()}")
    assert (problems(node), node.status()["shadow"]) == ("", True)


def test_a_mistyped_camera_is_raised(either):
    either.configure(cameras=[{"station": "rom 1", "shadow": True}, {"station": "room 2", "shadow": True}])
    as_if_started(either)
    assert problems(either) == ""
    either.receive(*(photograph(StationName=name) for name in ("ROOM 1", "ROOM 2", "ROOM 3")))
    assert problems(either) == 'The shadow entry "rom 1" matches no camera seen. Check its spelling.'


def test_a_fallback_to_the_cpu_is_raised_once(node):
    as_if_started(node, device="cpu", concerns=("Grading on the CPU.",))
    assert (node.status()["devices"], problems(node)) == (["cpu"], "Grading on the CPU.")


def test_an_idle_destination_that_is_off_shows_with_its_time(node, pacs):
    as_if_started(node)
    [courier] = node.couriers
    courier.probe()
    assert (node.status()["destinations"][0]["state"], gauges(node)["destination_up", "pacs"]) == (
        "answers",
        1,
    )
    pacs.stop()
    courier.probe()
    assert re.fullmatch(r"pacs is down, with nothing waiting yet: .* last answered at 20.*", problems(node))
    assert gauges(node)["destination_up", "pacs"] == 0
    pacs.start()
    courier.probe()
    assert problems(node) == ""


def test_failures_are_totalled_by_cause_and_a_requeue_proves_nothing(either, pacs):
    beat = as_if_started(either)
    pacs.answer = lambda event: 0xA900 if event.dataset.Modality == "SR" else 0xC000
    either.work(photograph(), photograph())
    either.deliver()
    beat()
    status = either.status()
    assert (status["failed_cases"], [failure["count"] for failure in status["failures"]]) == (2, [2, 2])
    for code in ("A900", "C000"):
        assert f"2 objects failed at pacs: refused with status {code}" in problems(either)
    list(requeue(either.acting(), [1, 2]))
    either.couriers[0].probe()
    assert "requeued" in problems(either)
    assert gauges(either)["destination_up", "pacs"] == 0
    pacs.answer = lambda _: 0
    either.settle()
    assert (problems(either), gauges(either)["destination_up", "pacs"]) == ("", 1)


def test_objects_for_a_removed_destination_point_to_the_commands(node):
    node.work(photograph())
    node.configure(destinations=[])
    assert "retigon destinations discard pacs, or: retigon destinations redirect pacs" in problems(node)


def test_a_hold_is_raised(node):
    node.work(photograph(7, PatientID="A"), photograph(7, PatientID="B"))
    assert "held, with no verdict sent, because the same picture arrived under another" in problems(node)
    assert "flagged:" not in problems(node)
    assert gauges(node)["held_cases",] == len(node.sql("SELECT id FROM cases WHERE place = 'held'")) > 0


def test_a_build_that_fails_is_waiting_work_and_then_a_failure(node, pacs, monkeypatch):
    node.configure(destinations=[pacs.destination(send=["pdf"])])
    monkeypatch.setattr(builders, "summary", lambda *_: 1 / 0)
    node.work(photograph())
    node.sql("UPDATE changes SET queued_at = queued_at - 100")
    node.sql("UPDATE node SET worked_at = worked_at - 100")
    assert (node.status()["building"]["waiting"], "Building" in problems(node)) == (1, False)  # It is quiet.
    node.settle()
    assert "Building results is being retried: ZeroDivisionError" in problems(node)
    assert "Building results has made no progress" in problems(node)
    node.settle()
    assert "Building the results of 1 visit failed: ZeroDivisionError" in problems(node)
    assert gauges(node)["failed_cases",] == 1


@pytest.mark.parametrize("priority", [0, 1])
def test_a_minute_without_progress_shows_and_a_long_queue_that_moves_does_not(either, priority):
    either.receive(photograph(), photograph(), photograph())
    either.sql("UPDATE cases SET queued_at = queued_at - 60, priority = :priority", priority=priority)
    as_if_started(either)
    assert re.fullmatch(r"Grading has made no progress for \d+ s.", problems(either))
    assert gauges(either)["stalled_seconds", "grading"] >= 60
    assert monitoring.readyz(either.store, either.settings).status_code == 503
    either.worker.step()
    assert "Grading" not in problems(either)
    either.sql("UPDATE deliveries SET created_at = created_at - 60")
    assert "sending has made no progress" in problems(either)
    assert gauges(either)["stalled_seconds", "delivery"] >= 60


def test_a_warning_stays_cleared_until_the_sender_is_refused_again(either):
    beat = as_if_started(either)
    for sender in ("test", "OLD@10.0.0.1"):
        refuse(either.store, sender, "not listed")
    either.receive(photograph())
    assert problems(either) == "Refused OLD@10.0.0.1: not listed"
    beat()
    either.sql("UPDATE instances SET sender = 'another'")
    with either.store.write() as db:
        assert health.dismiss_refusals(db, "OLD@10.0.0.1") == 1
    assert problems(either) == ""
    refuse(either.store, "test", "not listed")
    assert problems(either) == "Refused test: not listed"


def test_the_counters_follow_every_kind_of_write(either):
    either.work(photograph(), photograph(blurred()), photograph(StationName="UNSURE"), silent=False)
    either.sign(3, Outcome.NO_GLAUCOMA)
    either.receive(photograph(), photograph(), silent=True)
    lots = random.Random(1)
    values = {
        "state": ("queued", "done"),
        "place": ("silent", "held"),
        "outcome": (None, "a"),
        "flag": (None, "b"),
    }
    key = "state, place, coalesce(outcome, ''), coalesce(flag, '')"
    counted = f"SELECT {key}, count(*) FROM cases GROUP BY 1, 2, 3, 4"
    for _ in range(40):
        assert set(
            either.sql("SELECT state, place, outcome, flag, number FROM counts WHERE number <> 0")
        ) == set(either.sql(counted))
        column = lots.choice(list(values))
        change = {"value": lots.choice(values[column]), "low": lots.randrange(6), "high": lots.randrange(9)}
        either.sql(f"UPDATE cases SET {column} = :value WHERE id BETWEEN :low AND :high", **change)


def test_the_database_does_no_more_work_for_status_as_cases_accumulate(node):
    node.work(photograph())
    node.deliver()
    columns = [column.name for column in cases.c if column.name not in ("id", "frame")]

    def steps_with(first, last):
        numbers = f"WITH RECURSIVE s(n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM s WHERE n < {last})"
        names = ", ".join(f'"{name}"' for name in columns)
        node.sql(f"INSERT INTO cases (frame, {names}) {numbers} SELECT n, {names} FROM s, cases WHERE id = 1")
        steps = []
        with node.store.read() as db:
            db.connection.set_progress_handler(lambda: steps.append(1), 1)
        assert gauges(node)["cases", "done"] == last + 1
        return len(steps)

    steps_with(1, 1)  # Statements are prepared.
    few, many = steps_with(2, 10), steps_with(11, 5000)
    assert 0 < many < 1.05 * few


def test_the_page_says_where_it_cuts_the_failures_and_dismisses_a_warning(node, pacs, stack, monkeypatch):
    monkeypatch.setattr(operations, "FAILURES_SHOWN", 2)
    pacs.answer = lambda _: 0xA900
    node.work(photograph(), photograph(), photograph())
    node.deliver()
    for sender in ("OLD@192.0.2.1", "OLDER@192.0.2.2"):
        refuse(node.store, sender, "not listed")
    node.add_user("ann", administrator=True)
    page = logged_in(stack.enter_context(chromium()), stack.enter_context(serving(node)), "ann")
    page.goto("/operations")
    assert page.locator("#causes td").first.inner_text() == "6 objects"
    assert "The newest 2 of 3 failed cases" in page.inner_text("main")
    click(page, "Dismiss the warning about OLD@192.0.2.1")
    assert re.findall(r"Refused (\w+)@", page.inner_text("main")) == ["OLDER"]
    assert node.cli("dismiss").stdout == "Dismissed 1 warning.\n"
    assert "Refused" not in problems(node)
