"""Stage 1: a look at the whole field to find the disc, then a close look to outline disc and cup.

An unusual photograph gets more looks: one on a lit surround or askew, or whose disc the first misjudged.
"""

import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import cv2
import numpy as np

from retigon_node.images import Floats, Photo, Pixels
from retigon_node.model.bundle import SegmenterSpec
from retigon_node.model.forward import Forward, Outputs
from retigon_node.model.outputs import CUP, DISC, RETINA, TURNS, Sign
from retigon_node.model.pose import Pose, lies_square, pose_of
from retigon_node.model.regions import Region, find_regions
from retigon_node.model.views import Field, Square, cut, find_field, standardise

Signs = Mapping[Sign, float]

UPRIGHT = Pose()
MAX_ASPECT = 8
"""A longer strip is not looked at."""
LIT_SURROUND = 0.03
"""A surround is blackened when it is more than this share of what is lit."""
CLOSE_POSE = 0.4
"""The close look's weight in the pose. The disc alone shows its axis, but hardly which end is up."""
SEVERAL_FROM = -1.5
"""Under even odds: to clear a frame with two eyes is worse than to refuse one."""
USUAL_DISC = 0.14
"""Of the field's width."""
FAINTEST_DISC = -4
"""The logit below which the likeliest place for a disc is not worth a close look."""


def sigmoid(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)


@dataclass(frozen=True)
class Look:
    """What stage 1 said of one square of a photograph."""

    square: Square
    outputs: Outputs
    spec: SegmenterSpec

    def logits(self) -> dict[Sign, float]:
        return {sign: float(self.outputs[sign]) for sign in Sign if sign in self.outputs}

    def _regions(self, logits: Floats, smallest: float) -> list[Region]:
        return find_regions(logits, self.square, size=3 * self.spec.size, smallest=smallest)

    def disc(self) -> Region | None:
        smallest = 0.04 if self.spec.generation == 1 else 0.02
        return next(iter(self._regions(self.outputs["masks"][DISC], smallest)), None)

    def cup(self) -> Region | None:
        masks = self.outputs["masks"]
        return next(iter(self._regions(np.minimum(masks[DISC], masks[CUP]), 0.04)), None)

    def retina(self) -> Region | None:
        return next(iter(self._regions(self.outputs["masks"][RETINA], 0.08)), None)

    def shows_several(self) -> bool:
        """By the sign; or by two fields apart; or by a long field with two discs, or a hint of the sign."""
        sign, masks, size = float(self.outputs[Sign.SEVERAL]), self.outputs["masks"], self.spec.size
        fields = find_regions(masks[RETINA], self.square, size=size, smallest=0.12)
        if sign > SEVERAL_FROM or (len(fields) > 1 and fields[1].diameter > 0.4 * fields[0].diameter):
            return True
        sides = cv2.minAreaRect(fields[0].outline)[1] if fields else (1, 1)
        if max(sides) < 1.6 * min(sides):
            return False
        return (
            sign > 2 * SEVERAL_FROM
            or len(find_regions(masks[DISC], self.square, size=size, smallest=0.03)) > 1
        )

    def likeliest_disc(self) -> Square | None:
        logits = self.outputs["masks"][DISC]
        _, peak, _, place = cv2.minMaxLoc(logits)
        [(x, y)] = self.square.to_image(np.array([place], np.float32) + 0.5, len(logits))
        return Square(float(x), float(y), USUAL_DISC * self.square.side) if peak > FAINTEST_DISC else None


@dataclass(frozen=True)
class Located:
    pixels: Pixels
    """The photograph's, with any lit surround blackened."""
    field: Field
    whole: Signs
    """The logit of each sign at the look at the whole field. Empty for a strip."""
    close: Signs
    """And at the last close look, if there was one."""
    glimpse: Region | None = None
    """The disc as it was known before that look."""
    disc: Region | None = None
    cup: Region | None = None
    pose: Pose = UPRIGHT
    several: bool = False
    framed: bool = False
    """Whether a lit surround was blackened."""

    @property
    def sees_the_eye(self) -> bool:
        """Whether stage 1 gave every sign, as its first generation does not."""
        return Sign.ILLEGIBLE in self.whole

    @property
    def vcdr(self) -> float | None:
        """The vertical cup-to-disc ratio, with the eye upright; unknown when no cup was seen."""
        up = self.pose.up
        return min(1.0, self.cup.height(up) / self.disc.height(up)) if self.disc and self.cup else None


Search = Generator[Pixels, Outputs, Located]
"""Yields each view that it wants looked at, and is sent what stage 1 said of it."""


def _has_lit_surround(look: Look, lit: Field) -> bool:
    if lit.is_round:  # The camera's own field, however pale a part of it is.
        return False
    retina = look.outputs["masks"][RETINA]
    widened = cv2.dilate((retina > 0).view(np.uint8), np.ones((5, 5), np.uint8))
    shown = cut(lit.lit.view(np.uint8), look.square.scaled(1 / lit.scale), len(retina))
    return bool(np.count_nonzero(shown > widened) > LIT_SURROUND * np.count_nonzero(shown))


def _only(pixels: Pixels, retina: Region) -> Pixels:
    """The outline is a few pixels out here and there, so along it whatever is not reddish goes too."""

    def within(share: float) -> Pixels:
        centre = np.array((retina.x, retina.y))
        corners = (centre + share * (retina.outline - centre)).astype(np.int32)
        return cast(Pixels, cv2.fillConvexPoly(np.zeros(pixels.shape[:2], np.uint8), corners, (1,)))

    red, green, blue = cv2.split(pixels)
    redder = (red > np.maximum(green, blue)).view(np.uint8)
    reddish = cast(Pixels, cv2.erode(redder, np.ones((5, 5), np.uint8)))
    return cast(Pixels, cv2.copyTo(pixels, within(0.9) | (within(0.99) & reddish)))


def _search_outlines(photo: Photo, lit: Field, spec: SegmenterSpec) -> Search:
    """With the first generation, which can only be told by a header which way is up."""
    pixels, pose = photo.pixels, Pose(photo.up or 0.0)
    whole = Look(lit.square, (yield lit.view(pixels, spec.size)), spec)
    located = Located(pixels, lit, whole.logits(), {}, glimpse=whole.disc(), pose=pose)
    if not located.glimpse:
        return located
    square = located.glimpse.around(spec.span, pose.up)
    close = Look(square, (yield cut(pixels, square, spec.size)), spec)
    return replace(located, disc=close.disc(), cup=close.cup())


def _search_eye(photo: Photo, lit: Field, spec: SegmenterSpec) -> Search:
    pixels = photo.pixels

    def look_at(square: Square) -> Generator[Pixels, Outputs, Look]:
        return Look(square, (yield cut(pixels, square, spec.size)), spec)

    whole = Look(lit.square, (yield lit.view(pixels, spec.size)), spec)
    several = whole.shows_several()
    if not several and _has_lit_surround(whole, lit) and (retina := whole.retina()):
        if retina.diameter < 0.65 * whole.square.side:
            retina = (yield from look_at(retina.around(1.35))).retina() or retina
        pixels = _only(pixels, retina)
        lit = find_field(pixels)
        whole = Look(lit.square, (yield lit.view(pixels, spec.size)), spec)
        several = whole.shows_several()
    if several:
        return Located(pixels, lit, whole.logits(), {}, several=True)

    glimpse = whole.disc()
    located = Located(pixels, lit, whole.logits(), {}, glimpse=glimpse, framed=pixels is not photo.pixels)
    guess = glimpse.around(1) if glimpse else whole.likeliest_disc()
    if not guess:
        return located
    close = yield from look_at(replace(guess, side=guess.side * spec.span))
    disc = close.disc()
    if disc and not (glimpse and disc.agrees_with(glimpse)):
        glimpse, close = disc, (yield from look_at(disc.around(spec.span)))
        disc = close.disc()
    turns = whole.outputs["pose"]
    if not lies_square(turns):
        # Stage 1 rounds toward a level eye. An eighth of a turn on, it errs the other way.
        askew = yield from look_at(replace(lit.square, angle=math.pi / 4))
        turns = (turns + np.roll(askew.outputs["pose"], TURNS // 8, axis=1)) / 2
    pose = pose_of(turns + CLOSE_POSE * close.outputs["pose"], photo.up or 0.0)
    if photo.mirrored and pose.likely_eye:
        pose = replace(pose, likely_eye=pose.likely_eye.opposite)
    return replace(located, close=close.logits(), glimpse=glimpse, disc=disc, cup=close.cup(), pose=pose)


def locate(photos: Sequence[Photo], segment: Forward, spec: SegmenterSpec) -> list[Located]:
    """The photographs' searches advance together, so that each round of looks is one batch."""
    search = _search_outlines if spec.generation == 1 else _search_eye
    found = [Located(photo.pixels, find_field(photo.pixels), {}, {}) for photo in photos]
    searches = {
        index: search(photo, found[index].field, spec)
        for index, photo in enumerate(photos)
        if max(photo.pixels.shape[:2]) <= MAX_ASPECT * min(photo.pixels.shape[:2])
    }
    views = {index: next(one) for index, one in searches.items()}
    while views:
        said = segment(np.stack([standardise(view) for view in views.values()]))
        if not all(np.isfinite(output).all() for output in said.values()):
            raise FloatingPointError("stage 1 returned values that are not numbers")
        for row, index in enumerate(list(views)):
            try:
                views[index] = searches[index].send({name: output[row] for name, output in said.items()})
            except StopIteration as done:
                found[index] = done.value
                del views[index]
    return found
