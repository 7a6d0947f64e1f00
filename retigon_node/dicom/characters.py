"""Character sets (PS3.5 6.1): reading a source's text, and writing the node's own beside it. No detection."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from pydicom.charset import CODES_TO_ENCODINGS, ENCODINGS_TO_CODES, convert_encodings, default_encoding

UTF_8 = "ISO_IR 192"
ESCAPE = b"\x1b"
ONE_BYTE_SETS = (100, 101, 148, 109, 110, 144, 126, 138, 127, 166)
TYPOGRAPHY = str.maketrans({"‘": "'", "’": "'", "“": '"', "”": '"', "„": '"', "–": "-", "—": "-", "…": "..."})


@lru_cache(maxsize=64)
def codecs_of(character_set: str) -> tuple[str, ...]:
    """Python's codecs for a Specific Character Set or a codec's own name, the initial one first."""
    return tuple(convert_encodings(character_set.split("\\")))


def _decoded_run(run: bytes, codecs: Sequence[str], errors: str) -> str:
    """A run lasts from one escape sequence to the next."""
    if run.startswith(ESCAPE):
        escape = run[:4] if run[:4] in CODES_TO_ENCODINGS else run[:3]
        codec = CODES_TO_ENCODINGS.get(escape, "")
        if codec in (*codecs, default_encoding):
            return (run if codec.startswith("iso2022") else run[len(escape) :]).decode(codec, errors)
    return run.decode(codecs[0], errors)


def _decoded(value: bytes, codecs: Sequence[str]) -> str:
    def read(value: bytes, errors: str) -> str:
        return "".join(_decoded_run(run, codecs, errors) for run in re.split(b"(?=\x1b)", value))

    with suppress(UnicodeError, LookupError):
        # The round trip refuses lone surrogates, which no database takes.
        return read(value, "strict").encode().decode().replace("\\x", "\\x5cx")
    value = value.replace(b"\\x", b"\\x5cx")
    with suppress(UnicodeError, LookupError):
        return read(value, "backslashreplace").encode().decode()
    return value.decode("ascii", "backslashreplace")


def is_plain(value: bytes) -> bool:
    """Whether it reads the same in every character set. JIS X 0201 has other signs for two of ASCII's."""
    return not re.search(rb"[^ -\[\]-}]", value.rstrip(b"\0 "))


def decoded(value: bytes, codecs: str | Sequence[str], *, name: bool = False) -> str:
    r"""A value without its padding. A byte that the character set does not have reads as `\xdc`."""
    if is_plain(value):
        text = value.decode().rstrip("\0 ")
    else:
        text = _decoded(value, [codecs or default_encoding] if isinstance(codecs, str) else codecs)
        text = "\\".join(part.replace("\0", "").rstrip(" ") for part in text.split("\\"))
    return text.rstrip("=").rstrip(" ") if name else text


def undecoded(text: str) -> str | bytes:
    """Text from `decoded`; as UTF-8 with the bytes put back, if some could not be read."""
    if "\\x" not in text:
        return text
    return re.sub(rb"\\x([0-9a-f]{2})", lambda byte: bytes.fromhex(byte[1].decode()), text.encode())


class Alphabet:
    """Writes the node's own text in an object whose character set is a source's."""

    def __init__(self, character_set: str = UTF_8, read_as: str = "") -> None:
        self.declared = character_set
        """Specific Character Set. It gains code extensions as they are used."""
        self.codecs = codecs_of(read_as or character_set)
        first, *more = character_set.split("\\")
        self.terms = [first.replace("ISO_IR", "ISO 2022 IR"), *more]
        one_byte = [f"ISO 2022 IR {number}" for number in ONE_BYTE_SETS]
        # Extensions leave the source's bytes meaning what they did only where it said what they mean.
        extensible = not read_as and (self.terms[0] in one_byte or "ISO 2022" in character_set)
        self.extensions = [*more, *one_byte] if extensible else []

    def _extended(self, character: str) -> bytes:
        """In a code extension, and back to the initial set."""
        for term in self.extensions:
            codec = codecs_of(term)[0]
            with suppress(UnicodeError, LookupError):
                escape, written = ENCODINGS_TO_CODES[codec], character.encode(codec)
                if codec in (default_encoding, "shift_jis") or written.startswith(ESCAPE + b"(J"):
                    continue
                if term not in self.terms:
                    self.terms.append(term)
                    self.declared = "\\".join(self.terms)
                back = ENCODINGS_TO_CODES.get(self.codecs[0], b"")
                return (written if codec.startswith("iso2022") else escape + written) + back
        raise UnicodeEncodeError(self.codecs[0], character, 0, 1, "not in the source's character set")

    def _character(self, character: str) -> bytes:
        codec = self.codecs[0]
        with suppress(UnicodeError, LookupError):
            written = character.encode(codec)
            # Python's codecs for these two hold more than DICOM's sets do.
            too_wide = codec == default_encoding or (codec == "shift_jis" and len(written) > 1)
            if character.isascii() or not (self.extensions and too_wide):
                return written
        plain = character.translate(TYPOGRAPHY)
        return plain.encode() if plain != character else self._extended(character)

    def encode(self, text: str) -> bytes:
        """Raises `UnicodeEncodeError` if a letter cannot be written."""
        if text.isascii() or self.codecs[0] == "UTF8":
            return text.encode()
        return b"".join(map(self._character, text))
