"""How often the gate lets a spoiled copy of a gradable photograph have a verdict: TABLE [SPLIT]."""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from retigon_node.evaluation.photos import read_photos
from retigon_node.grading import read_photo
from retigon_node.images import decode
from retigon_node.model.bundle import load_bundle
from retigon_node.model.pipeline import Model
from retigon_node.model.runtime import Runtime

PHOTOGRAPHS = 200


def cut_at(image, disc, diameters):
    """The side of the photograph away from the disc, beginning this far past the disc's centre."""
    x, image = (disc.x, image) if disc.x < image.width / 2 else (image.width - disc.x, ImageOps.mirror(image))
    return image.crop((round(x + diameters * disc.diameter), 0, image.width, image.height))


SPOILS = {
    "blurred by 5% of the disc": lambda image, disc: image.filter(
        ImageFilter.GaussianBlur(0.05 * disc.diameter)
    ),
    "a tenth of the light": lambda image, _: ImageEnhance.Brightness(image).enhance(0.1),
    "the disc washed out": lambda image, disc: ImageEnhance.Brightness(image).enhance(
        400 / np.asarray(image.resize((1, 1), box=box(disc, image)))[0, 0, 1]
    ),
    "a disc of 20 pixels": lambda image, disc: ImageOps.scale(image, 20 / disc.diameter),
    "half the disc cut off": lambda image, disc: cut_at(image, disc, 0),
    "no disc": lambda image, disc: cut_at(image, disc, 0.8),
    "grey": lambda image, _: image.convert("L"),
    "red and blue swapped": lambda image, _: Image.merge("RGB", image.split()[::-1]),
}


def box(disc, image):
    half = disc.diameter / 3
    return tuple(np.clip([disc.x - half, disc.y - half, disc.x + half, disc.y + half], 0, image.size * 2))


def main(table, split="test"):
    model, verdicts, tried = Model(load_bundle(), Runtime(device="cpu")), Counter(), 0
    rows = [row for row in read_photos(Path(table)) if row.split(model.manifest.training.seed) == split]
    rows = [row for row in rows if not row.cropped]
    for index in np.random.default_rng(0).permutation(len(rows))[:PHOTOGRAPHS]:
        image = Image.fromarray(read_photo(rows[index].path).pixels)
        if disc := model.examine([decode(image)])[0].disc:
            tried += 1
            for name, spoil in SPOILS.items():
                verdicts[name] += model.examine([decode(spoil(image, disc))])[0].outcome.is_verdict
    for name in SPOILS:
        print(f"{name}: {verdicts[name]} verdicts in {tried}")


if __name__ == "__main__":
    main(*sys.argv[1:])
