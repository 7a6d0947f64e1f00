"""What stage 1 says of a view. Training and serving share these names; every value is a logit."""

from enum import StrEnum

DISC, CUP, RETINA = range(3)
"""The planes of the output `masks`."""
RIGHT, LEFT = range(2)
"""The rows of the output `pose`."""
TURNS = 24
"""Its columns: where the top of the eye lies, in equal steps clockwise from the top of the view."""


class Sign(StrEnum):
    """The outputs that are one number for a whole view. The first generation has only `fundus`."""

    FUNDUS = "fundus"
    SEVERAL = "several"
    """More than one photograph of an eye."""
    ILLEGIBLE = "illegible"
    """A reader could not make out the disc's margin and vessels."""
    CUT_OFF = "cut_off"
    DRAWN_ON = "drawn_on"
    HAZY = "hazy"
    MYOPIC = "myopic"
