"""The parts of a multipart body, as its bytes arrive."""

import io

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError

from retigon_node.errors import UnreadableError
from retigon_node.headers import MAX_OBJECT_BYTES, TOO_LARGE

MALFORMED = "the multipart body is malformed"


class Parts:
    """Every fault of the body is an `UnreadableError`."""

    def __init__(self, boundary: str) -> None:
        self._part, self._ended = io.BytesIO(), False
        self._whole: list[bytes] = []
        try:
            self._parser = MultipartParser(
                boundary, {"on_part_data": self._add, "on_part_end": self._end_part, "on_end": self._end}
            )
        except (FormParserError, UnicodeError) as error:
            raise UnreadableError("the multipart boundary is not valid") from error

    def _add(self, data: bytes, start: int, end: int) -> None:
        if self._part.tell() + end - start > MAX_OBJECT_BYTES:
            raise UnreadableError(TOO_LARGE)
        self._part.write(memoryview(data)[start:end])

    def _end_part(self) -> None:
        self._whole.append(self._part.getvalue())
        self._part = io.BytesIO()

    def _end(self) -> None:
        self._ended = True

    def feed(self, chunk: bytes) -> list[bytes]:
        """The parts that these bytes complete."""
        try:
            self._parser.write(chunk)
        except FormParserError as error:
            raise UnreadableError(MALFORMED) from error
        whole, self._whole = self._whole, []
        return whole

    def finish(self) -> None:
        if not self._ended:
            raise UnreadableError("the multipart body is cut short")
