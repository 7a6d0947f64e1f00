"""Which rows may fairly measure a bundle, and what a reader must be told about the rest."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

from retigon_node.errors import TableError
from retigon_node.evaluation.photos import Row, Split
from retigon_node.model.bundle import Manifest
from retigon_node.text import counted

SITE = "+site."
"""In the version of a calibrated bundle."""


def patient_mark(patient: str, version: str) -> str:
    """What a calibrated bundle of this version keeps to recognise a patient, in place of their ID."""
    return hashlib.sha256(f"{version}:{patient}".encode()).hexdigest()[:10]


def trained_on(rows: Sequence[Row], manifest: Manifest) -> list[bool]:
    """For each row: whether its patient was in the bundle's training or validation split."""
    sources, seed = {source.name for source in manifest.training.sources}, manifest.training.seed
    return [row.source in sources and row.split(seed) in (Split.TRAIN, Split.VALIDATION) for row in rows]


def calibrated_on(rows: Sequence[Row], manifest: Manifest) -> list[bool]:
    """For each row: whether the bundle's site thresholds were fitted to its patient."""
    marks = set(manifest.calibration.patients if manifest.calibration else ())
    return [patient_mark(row.patient, manifest.version) in marks for row in rows]


def fair_rows(
    rows: Sequence[Row], manifest: Manifest, *, keep_trained: bool, keep_calibrated: bool
) -> tuple[list[Row], list[str]]:
    """The rows to evaluate, and a sentence for each kind of patient whom the bundle has seen.

    Raises `TableError` if that leaves none.
    """
    kept, notes = list(rows), []
    for seen_by, whose, keep in (
        (trained_on, "the bundle's training and validation patients", keep_trained),
        (calibrated_on, "the patients that the bundle was calibrated on", keep_calibrated),
    ):
        seen = seen_by(kept, manifest)
        if any(seen) and keep:
            notes.append(f"The figures include {counted(sum(seen), 'row')} of {whose}, which flatter it.")
        elif any(seen):
            kept = [row for row, was_seen in zip(kept, seen, strict=True) if not was_seen]
            notes.append(f"Left out {counted(sum(seen), 'row')} of {whose}.")
    if rows and not kept:
        raise TableError(f"{' '.join(notes)} None remains. Label other patients, or give --split all.")
    return kept, notes


def cautions(rows: Sequence[Row], versions: Iterable[str], manifest: Manifest) -> Iterator[str]:
    """Biases that leaving rows out cannot remove. `versions` are of the models that scored the rows."""
    if chosen := sum(row.chosen_by_model for row in rows if row.label is not None):
        yield (
            f"The model or a reviewer selected {counted(chosen, 'labelled photograph')}, so the rates are "
            "not those of your patients. Give --by selection and read the random ones, "
            "or label consecutive patients."
        )
    for version in sorted(set(versions)):
        if SITE in version and not (version == manifest.version and manifest.calibration):
            advice = (
                "Calibrate again to record them" if version == manifest.version else "Name it with --bundle"
            )
            yield (
                f"It is not known which patients {version} was calibrated on; any in this table flatter it. "
                f"{advice}."
            )
