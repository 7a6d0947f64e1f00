"""A result in words, the same wherever it is read. They are ASCII, to suit any character set."""

import re

from retigon_node.findings import Eye, Finding, Outcome
from retigon_node.headers import Header
from retigon_node.records import Decision, Result
from retigon_node.text import SCOPE_NOTICE, person

MYOPIA_NOTE = "The header shows high myopia, which makes the disc harder to judge."
SCORE_NOTE = "The score ranks photographs. It is not this patient's chance of having glaucoma."
CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
"""They break a line or turn its direction. Joiners and wide spaces are part of names, and stay."""


def bounded(text: str, limit: int = 64) -> str:
    """Other people's text on one line, cut with an ellipsis to at most `limit` characters."""
    return CONTROLS.sub(" ", text if len(text) <= limit else f"{text[: limit - 3]}...")


def headline(result: Result) -> str:
    """A signature is a decision on the eye, so its headline does not speak of one photograph."""
    decision = result.decision
    if not (decision and decision.verdict):
        return result.headline
    verdict = {Outcome.NO_GLAUCOMA: "No signs of glaucoma", Outcome.UNGRADABLE: "Ungradable"}
    if not (decision.other_finding or (decision.urgent and result.refers)):
        return verdict[Outcome.NO_GLAUCOMA] if decision.verdict is Outcome.NO_GLAUCOMA else result.headline
    action = "refer urgently" if decision.urgent else "refer"
    cause = "" if decision.verdict is Outcome.GLAUCOMA_SUSPECTED else " for another finding"
    return f"{verdict.get(decision.verdict, result.headline)}: {action}{cause}"


def explanation(result: Result) -> str:
    """What stands under the headline. It names no person, and quotes nothing that one typed."""
    if result.decision:
        if result.decision.verdict:
            return (
                "A clinician's decision on this eye, from its photographs. It replaces the automatic result."
            )
        return "Disregard every earlier result for this photograph. It may be of another patient or eye."
    if not result.finding:
        return "Disregard every earlier result for this photograph. Its patient or eye is in doubt."
    if reason := result.finding.reason:
        return f"{reason[0].upper()}{reason[1:]}."
    suspected = result.outcome is Outcome.GLAUCOMA_SUSPECTED
    return "Automatic result. " + (
        "An eye examination is advised." if suspected else "No clinician has reviewed it."
    )


def cup_to_disc(finding: Finding) -> str:
    return f"{finding.vcdr:.2f}" if finding.vcdr else "no cup seen"


def figures(finding: Finding) -> list[tuple[str, str]]:
    """Names and values, for where no bar can be drawn. An ungradable photograph has none."""
    if finding.probability is None:
        return []
    bands = (
        "review from {:.2f}, refer from {:.2f}".format(*finding.band)
        if finding.band
        else f"threshold {finding.threshold:.2f}"
    )
    return [
        ("Score (0 to 1)", f"{finding.probability:.2f} ({bands})"),
        ("Vertical cup-to-disc ratio", cup_to_disc(finding)),
    ]


def side_suggestion(result: Result, header: Header) -> str:
    """Empty unless the header names no side and the pixels show one."""
    seen = result.outcome and result.finding and result.finding.eye_seen
    if header.eye is not Eye.UNKNOWN or not seen:
        return ""
    return f"The camera did not state the side. It looks like a {seen.label.lower()}; please check."


def remarks(decision: Decision, limit: int = 2000) -> list[str]:
    """What a person typed, as sentences of at most `limit` characters and a label."""
    typed = {"Other finding": decision.other_finding, "Comment": decision.comment}
    texts = {label: bounded(text.strip(), limit) for label, text in typed.items() if text.strip()}
    return [f"{label}: {text}{'' if text[-1] in '.!?' else '.'}" for label, text in texts.items()]


def statement(result: Result, header: Header) -> str:
    """All that is said of one photograph, without the standing notices."""
    parts = [f"{header.eye.label}: {headline(result)}.", explanation(result)]
    if decision := result.decision:
        parts += [f"By {bounded(person(decision.signer))}.", *remarks(decision)]
    elif result.finding:
        parts += [f"{name}: {value}." for name, value in figures(result.finding)]
    parts += [side_suggestion(result, header), MYOPIA_NOTE if header.high_myopia else ""]
    return " ".join(filter(None, parts))


def sentence(result: Result, header: Header) -> str:
    return f"{statement(result, header)} {SCOPE_NOTICE}"


def series_description(noun: str, result: Result, header: Header) -> str:
    """Without the verdict: a PACS lists a replaced result beside the one that replaces it."""
    stage = "signed" if result.decision else "automatic"
    if not result.outcome:
        stage = "WITHDRAWN"
    return f"Glaucoma {noun}, {header.eye.label.lower()}, {stage}"
