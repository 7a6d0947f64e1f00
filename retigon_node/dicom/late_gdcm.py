"""Gives pydicom the GDCM decoder, whose 18 MB the daemon keeps out until they are needed."""

import sys
from functools import cache
from importlib import reload
from threading import Lock

from pydicom.pixels import get_decoder
from pydicom.pixels.decoders import gdcm

PLUGIN = "late-gdcm"

_adding = Lock()


@cache
def _add() -> None:
    if not gdcm.HAVE_GDCM:
        sys.modules.pop("gdcm", None)
        reload(gdcm)
    for syntax in gdcm.DECODER_DEPENDENCIES:
        get_decoder(syntax).add_plugin(PLUGIN, (gdcm.__name__, "_decode_frame"))


def add_gdcm() -> str:
    """The plugin's name, once it can be used."""
    with _adding:
        _add()
    return PLUGIN
