"""A result in words, the same in the report, the picture, the PDF and the pages."""

from retigon_node.findings import Finding, Outcome
from retigon_node.headers import Header
from retigon_node.records import Result
from retigon_node.text import SCOPE_NOTICE, person

MYOPIA_NOTE = "The header shows high myopia, which makes the disc harder to judge."


def explanation(result: Result) -> str:
    """What stands under the headline. It names no person."""
    if result.decision:
        if result.decision.verdict:
            return "Decided by a clinician. This replaces the automatic result."
        return "Disregard every earlier result for this photograph. It may be of another patient or eye."
    assert result.finding
    if reason := result.finding.reason:
        return f"{reason[0].upper()}{reason[1:]}."
    suspected = result.outcome is Outcome.GLAUCOMA_SUSPECTED
    return "Automatic result. " + (
        "An eye examination is advised." if suspected else "No clinician has reviewed it."
    )


def figures(finding: Finding) -> list[tuple[str, str]]:
    if finding.probability is None:
        return []
    return [
        ("Probability of glaucoma", f"{finding.probability:.2f}"),
        ("Decision threshold", f"{finding.threshold:.2f}"),
        ("Uncertainty (0 to 1)", f"{finding.uncertainty:.2f}"),
        ("Vertical cup-to-disc ratio", f"{finding.vcdr:.2f}" if finding.vcdr else "no cup seen"),
    ]


def sentence(result: Result, header: Header) -> str:
    parts = [f"{header.eye.label}: {result.headline}.", explanation(result)]
    if decision := result.decision:
        parts += [f"By {person(decision.signer)}.", decision.comment and f"Comment: {decision.comment}"]
    elif result.finding:
        parts += [f"{name}: {value}." for name, value in figures(result.finding)]
    return " ".join(filter(None, [*parts, MYOPIA_NOTE if header.high_myopia else "", SCOPE_NOTICE]))


def series_description(noun: str, result: Result, header: Header) -> str:
    """Without the verdict: a PACS lists a replaced result beside the one that replaces it."""
    stage = "automatic" if not result.decision else "signed" if result.outcome else "WITHDRAWN"
    return f"Glaucoma {noun}, {header.eye.label.lower()}, {stage}"
