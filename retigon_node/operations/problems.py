"""What needs a person, in sentences that name the cause and the next step. The gravest come first."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from retigon_node.store.health import STARTING
from retigon_node.text import counted, duration, local_time

Status = Mapping[str, Any]

STALLED_SECONDS = 50
LONG_WAIT_SECONDS = 600
LEAST_FREE_MB = 8
ESSENTIAL_ROLES = ("listener", "worker", "delivery")


def missing_roles(processes: Sequence[Mapping[str, Any]], *, count_starting: bool) -> list[str]:
    well = (None, STARTING) if count_starting else (None,)
    present = {process["role"] for process in processes if process["error"] in well}
    return [role for role in ESSENTIAL_ROLES if role not in present]


def _machines(status: Status) -> Iterator[str]:
    if status["read_only"]:
        yield "The database is read-only, so nothing is stored. Promote the standby, or name the primary."
    disk = status["disk"]
    if disk["free_mb"] < max(2 * disk["reserve_mb"], LEAST_FREE_MB):
        yield f"The disk has {disk['free_mb']} MB free. Photographs are refused below reserve_mb."
    if status["running"]:
        for role in missing_roles(status["processes"], count_starting=True):
            yield f"No {role} process is running."
    elif last := status["last_seen_at"]:
        yield (
            f"The node is not running, or has been unable to write to its database since {local_time(last)}. "
            "Read its log, or start it: retigon serve"
        )
    else:
        yield "The node is not running. Start it: retigon serve"
    for process in status["processes"]:
        if process["error"] not in (None, STARTING):
            yield f"{process['name']} is not working: {process['error']}"
    yield from status["concerns"]


def _settings(status: Status) -> Iterator[str]:
    if keys := status["restart_needed"]:
        yield f"Edited since the node started, so restart needed: {', '.join(keys)}."
    if status["machines_disagree"]:
        yield "The running machines differ in shadow or destinations. Give them one file, and restart."
    if any(status["cases"].values()):
        for name in status["unmatched_cameras"]:
            if name in status["shadow_cameras"]:
                yield f'The shadow entry "{name}" matches no camera seen. Check its spelling.'


def _workers(status: Status) -> Iterator[str]:
    for step, noun, work in (("Grading", "photograph", "queue"), ("Building results", "visit", "building")):
        if (stalled := status[work]["stalled_seconds"]) > STALLED_SECONDS:
            yield f"{step} has made no progress for {duration(stalled)}."
        elif (oldest := status[work]["oldest_seconds"]) > LONG_WAIT_SECONDS:
            yield f"{step} is behind: a {noun} has waited {duration(oldest)}."
        if error := status[work]["error"]:
            yield f"{step} is being retried: {error}"


def _destination(to: Status, *, paused: bool) -> Iterator[str]:
    name, pending = to["name"], to["waiting"] + to["uncommitted"]
    waiting = f"{counted(pending, 'object')} waiting for {name}, for up to {duration(to['oldest_seconds'])}"
    answered = f"It last answered at {local_time(to['last_answer_at'])}." if to["last_answer_at"] else ""
    if to["state"] == "removed":
        yield (
            f"{counted(pending + to['failed'], 'object')} undelivered to {name}: {to['error']}. Run: "
            f"retigon destinations discard {shlex.quote(name)}, "
            f"or: retigon destinations redirect {shlex.quote(name)} OTHER"
        )
    elif to["error"]:
        what = waiting if pending else f"{name} is down, with nothing waiting yet"
        yield f"{what}: {to['error'].rstrip('.')}. {answered}".rstrip()
    elif paused:
        return
    elif to["stalled_seconds"] > STALLED_SECONDS:
        yield f"{waiting}: sending has made no progress for {duration(to['stalled_seconds'])}."
    elif to["refusal"] and not to["failed"]:
        yield f"{waiting}, requeued. At {local_time(to['last_refusal_at'])} it was: {to['refusal']}."
    elif to["oldest_seconds"] > LONG_WAIT_SECONDS:
        yield f"{waiting}: {'not committed yet' if to['uncommitted'] else 'not sent yet'}"


def _failures(status: Status) -> Iterator[str]:
    removed = {to["name"] for to in status["destinations"] if to["state"] == "removed"}
    for failure in status["failures"]:
        count, destination = failure["count"], failure["destination"]
        what = {
            "grading": f"{counted(count, 'case')} failed",
            "building": f"Building the results of {counted(count, 'visit')} failed",
            "delivery": f"{counted(count, 'object')} failed at {destination}",
        }[failure["step"]]
        if destination not in removed:
            yield f"{what}: {str(failure['cause']).rstrip('.')}. Fix that, then: retigon requeue --failed"
    if others := status["other_failures"]:
        yield f"{others} more failed, of other causes. See: retigon cases list --failed"


def _people(status: Status) -> Iterator[str]:
    for hold, count in status["holds"].items():
        yield (
            f"{counted(count, 'case')} held, with no verdict sent, because {hold}. "
            "Settle it on the worklist, or see: retigon cases list --flagged"
        )
    for flag, count in status["flags"].items():
        if (unheld := count - status["holds"].get(flag, 0)) > 0:
            yield f"{counted(unheld, 'case')} flagged: {flag}. See: retigon cases list --flagged"
    for noun, backlog in (("review", status["reviews"]), ("referral", status["referrals"])):
        if overdue := backlog["overdue"]:
            longest = duration(backlog["oldest_seconds"])
            yield f"{counted(overdue, noun)} overdue; the oldest has waited {longest}."


def problems(status: Status) -> list[str]:
    found = [*_machines(status), *_settings(status), *_workers(status)]
    if status["delivery_paused"]:
        found.append("Delivery is paused after a restore. Check the archive, then: retigon resume")
    for to in status["destinations"]:
        found += _destination(to, paused=status["delivery_paused"])
    found += [*_failures(status), *_people(status)]
    found += [f"Refused {one['sender']}: {one['reason']}" for one in status["refused"] if not one["resolved"]]
    return found + [
        f"Camera {c['camera']}: {problem}." for c in status["cameras"] for problem in c["problems"]
    ]
