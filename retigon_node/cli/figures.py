"""What `evaluate` and `calibrate` print. No row mixes figures from different sets of cases."""

from pathlib import Path
from typing import Any

from retigon_node.cli.output import print_table, say

Figures = dict[str, Any]

LISTED_ERRORS = 12
VIEWS = {
    "all": "Every scored case (a flagged one counts by its side of the threshold)",
    "without_flagged": "Verdicts only (flagged cases left out)",
}


def _rate(figures: Figures, name: str) -> str:
    value, bounds = figures[name], figures[f"{name}_interval"]
    if value is None:
        return "–"
    return f"{value:.3f} ({bounds[0]:.2f}–{bounds[1]:.2f})" if bounds else f"{value:.3f}"


def _print_groups(groups: dict[str, Figures]) -> None:
    say("\nOutcomes against labels", "bold")
    print_table(
        ("", "Label", "Referred", "Flagged", "Ungradable", "Cleared"),
        (
            (name, label.replace("_", " "), *(outcome["cases"] for outcome in outcomes.values()))
            for name, group in groups.items()
            for label, outcomes in group["outcomes"].items()
        ),
    )
    for view, title in VIEWS.items():
        say(f"\n{title}, with 95% intervals", "bold")
        print_table(
            ("", "Cases", "AUROC", "Sensitivity", "Specificity"),
            (
                (
                    name,
                    group[view]["cases"],
                    *(_rate(group[view], rate) for rate in ("auroc", "sensitivity", "specificity")),
                )
                for name, group in groups.items()
            ),
        )
    say()


def print_evaluation(results: Figures) -> None:
    """The main figures, from what `evaluation.evaluate` returns."""
    sources = results["by"]["source"]
    by_source = {f"source {name}": group for name, group in sources.items()} if len(sources) > 1 else {}
    _print_groups(
        {"photographs": results["per"]["photograph"], "patients": results["per"]["patient"], **by_source}
    )
    for kind, title in (("cleared", "With glaucoma, cleared"), ("referred", "Without glaucoma, referred")):
        errors = results["errors"][kind]
        names = [f"case {error['case']}" if error["case"] else f"line {error['line']}" for error in errors]
        more = f" and {len(names) - LISTED_ERRORS} more" if len(names) > LISTED_ERRORS else ""
        say(f"{title}: {', '.join(names[:LISTED_ERRORS]) or 'none'}{more}.")


def print_calibration(summary: Figures, out: Path) -> None:
    """From `Calibrated.summary`, with `written`."""
    before, after = summary["thresholds"]["before"], summary["thresholds"]["after"]
    rows = {"before": before, "after": after, "after, on the old scale": after["on_old_scale"]}
    keys = ("clear_below", "decision", "refer_from", "unfamiliarity")
    say("Thresholds", "bold")
    print_table(
        ("", "Clear below", "Threshold", "Refer from", "Unfamiliarity"),
        ((name, *map(row.get, keys)) for name, row in rows.items()),
    )
    say(f"\nBelow: photographs of the {summary['after']['patients']} patients that these were not fitted to.")
    _print_groups({"before": summary["before"], "after": summary["after"]})
    old, new = (_rate(summary[when], "flagged") for when in ("before", "after"))
    say(f"Share flagged for review: {old} before, {new} after.")
    if summary["recommended"]:
        say(f"Wrote bundle {summary['version']} to {out}. Use it with model.bundle, or a camera's bundle.")
        return
    say(f"Not recommended: keep the present bundle. {' '.join(summary['objections'])}", "red")
    if summary["written"]:
        say(f"Wrote bundle {summary['version']} to {out} all the same.")
    else:
        say("Nothing was written. Label more patients, or state other aims. --force writes it as it is.")
