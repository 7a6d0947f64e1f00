"""Importing this gives pydicom the GDCM decoder, whose 18 MB the daemon keeps out until they are needed."""

import sys
from importlib import reload

from pydicom.pixels import get_decoder
from pydicom.pixels.decoders import gdcm

PLUGIN = "late-gdcm"

if not gdcm.HAVE_GDCM:
    sys.modules.pop("gdcm", None)
    reload(gdcm)
for syntax in gdcm.DECODER_DEPENDENCIES:
    get_decoder(syntax).add_plugin(PLUGIN, (gdcm.__name__, "_decode_frame"))
