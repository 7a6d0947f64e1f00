"""What becomes of turned, framed and spoiled copies of photographs that have a verdict.

TABLE [SPLIT] [PHOTOGRAPHS] [BUNDLE]. Half of the photographs are cleared and half are suspected.
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from retigon_node.evaluation.photos import read_photos
from retigon_node.grading import read_photo
from retigon_node.images import decode
from retigon_node.model.bundle import load_bundle
from retigon_node.model.gate import Fault
from retigon_node.model.pipeline import Model
from retigon_node.model.runtime import Runtime
from tests.rig.changes import HARMLESS, SPOILS, beside


def against(original, copy):
    if copy.outcome is original.outcome:
        return "same verdict"
    return "OPPOSITE verdict" if copy.outcome.is_verdict else copy.outcome.value


def refusal(copy):
    return Fault(copy.reason).name.lower() if copy.probability is None else copy.outcome.value.upper()


def main(table, split="test", photographs=200, bundle=None):
    model = Model(load_bundle(bundle and Path(bundle)), Runtime(device="cpu", threads=1))
    rows = [row for row in read_photos(Path(table)) if row.split(model.manifest.training.seed) == split]
    rows = [row for row in rows if not row.cropped]
    counts, taken, previous = defaultdict(Counter), Counter(), None

    def examine(image):
        return model.examine([decode(image)])[0]

    for index in np.random.default_rng(0).permutation(len(rows)):
        if taken.total() >= int(photographs):
            break
        image = Image.fromarray(read_photo(rows[index].path).pixels)
        original = examine(image)
        if not original.outcome.is_verdict or taken[original.outcome] >= int(photographs) / 2:
            continue
        taken[original.outcome] += 1
        for name, change in HARMLESS.items():
            copy = examine(change(image))
            counts[name][against(original, copy)] += 1
            if original.eye_seen and copy.eye_seen:
                counts[name]["same side" if copy.eye_seen is original.eye_seen else "OTHER side"] += 1
        for name, spoil in SPOILS.items():
            counts[name][refusal(examine(spoil(image, original.disc)))] += 1
        counts["beside another eye"][refusal(examine(beside(image, previous or image)))] += 1
        previous = image
    print(f"{taken.total()} photographs")
    for name, count in counts.items():
        print(f"{name}: {', '.join(f'{number} {what}' for what, number in count.most_common())}")


if __name__ == "__main__":
    main(*sys.argv[1:])
