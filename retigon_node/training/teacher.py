"""Outlines for the photographs that have no mask, from an earlier stage 1 where it is sure of them."""

import json
from collections.abc import Sequence
from pathlib import Path

from rich.progress import Progress

from retigon_node.errors import RetigonError
from retigon_node.evaluation.photos import Row
from retigon_node.grading import read_photo
from retigon_node.model.bundle import Bundle
from retigon_node.model.locate import Located, locate
from retigon_node.model.runtime import Runtime

Taught = dict[str, dict[str, list[list[float]]]]
"""By the table's `path`: the `disc` and any `cup`, as fractions of the photograph's width. Model-labelled."""

MIN_CONFIDENCE = 0.91
POINTS = 32


def _looks_agree(located: Located) -> bool:
    disc, glimpse = located.disc, located.glimpse
    return bool(disc and glimpse and disc.confidence > MIN_CONFIDENCE and disc.agrees_with(glimpse))


def teach(rows: Sequence[Row], teacher: Bundle, runtime: Runtime, work: Path, progress: Progress) -> Taught:
    """Kept in the work folder's `outlines.json`, where they can be looked at, and are found on resuming."""
    file, spec = work / "outlines.json", teacher.manifest.segmenter
    if not file.exists():
        segment = runtime.load(teacher.folder, spec)
        taught: Taught = {}
        for row in progress.track([row for row in rows if not row.mask], description="Outlining"):
            try:
                photo = read_photo(row.path)
            except RetigonError:
                continue
            [located] = locate([photo], segment, spec)
            if _looks_agree(located):
                taught[row.line.text("path")] = {
                    name: (region.evenly_spaced(POINTS) / photo.pixels.shape[1])
                    .astype(float)
                    .round(4)
                    .tolist()
                    for name, region in (("disc", located.disc), ("cup", located.cup))
                    if region
                }
        file.write_text(json.dumps(taught))
    return dict(json.loads(file.read_text()))
