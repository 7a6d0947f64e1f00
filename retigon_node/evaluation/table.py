"""Reads a CSV as people and spreadsheets save it, with errors that name the line."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from retigon_node.errors import TableError

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "-"}
TITLE_LINES = 20


def column_name(heading: str) -> str:
    """In lower case, with underscores between its words."""
    return re.sub(r"[\s_-]+", "_", heading.strip().lower())


@dataclass(frozen=True)
class Line:
    file: Path
    row: int
    """Its number in the file, from 1."""
    cells: Mapping[str, str]

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.row}"

    def text(self, column: str) -> str:
        """With no-break spaces and full-width digits made plain, and 12 for the 12.0 that pandas writes."""
        plain = unicodedata.normalize("NFKC", self.cells.get(column, ""))
        return re.sub(r"^(\d+)[.,]0+$", r"\1", plain)

    def error(self, column: str, expected: str) -> TableError:
        return TableError(f"{self.place}: {column} is {self.text(column)!r}; it must be {expected}.")

    def choice[Meaning](self, column: str, meanings: Mapping[str, Meaning]) -> Meaning | None:
        """None for a missing value."""
        word = column_name(self.text(column))
        if word in meanings:
            return meanings[word]
        if self.text(column).lower() in MISSING:
            return None
        raise self.error(column, f"empty or one of {', '.join(meanings)}")

    def number(self, column: str) -> float | None:
        """A comma is a decimal mark: no column of these tables reaches a thousand."""
        text = self.text(column).replace(",", ".").replace("−", "-")
        if text.lower() in MISSING:
            return None
        try:
            value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(column, "a number")
        return value


def _find_header(path: Path, lines: list[str], required: Collection[str]) -> tuple[int, str]:
    """The index and the separator of the first line that has the most of the required columns."""
    readings = {
        (index, separator): list(
            map(column_name, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        )
        for index, line in enumerate(lines[:TITLE_LINES])
        for separator in ",;\t|"
    }
    best = max(readings, key=lambda reading: len({*required} & {*readings[reading]}), default=None)
    if not best or not {*required} & {*readings[best]}:
        raise TableError(f"{path} has no header row with the columns {', '.join(required)}.")
    if missing := [name for name in required if name not in readings[best]]:
        present = ", ".join(filter(None, readings[best]))[:400]
        raise TableError(f"{path} has no column named {' or '.join(missing)}. Its columns are: {present}.")
    return best


def read_table(path: Path, required: Collection[str]) -> list[Line]:
    """The rows that are not blank. Raises `TableError` if a `required` column is missing or in doubt."""
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    except OSError as error:
        raise TableError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise TableError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    try:
        skipped, separator = _find_header(path, lines, required)
        reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True)
        columns = [column_name(heading) for heading in next(reader)]
        if repeated := [name for name in columns if name and columns.count(name) > 1]:
            raise TableError(f"{path} has two columns named {repeated[0]}.")
        table = []
        for row in reader:
            number, cells = skipped + reader.line_num, [cell.strip() for cell in row]
            if any(cells[len(columns) :]):
                raise TableError(
                    f"{path}, line {number} has more cells than the header. "
                    f"Quote values that hold {separator!r}."
                )
            if any(cells) and list(map(column_name, cells[: len(columns)])) != columns:
                named = dict(zip_longest(columns, cells[: len(columns)], fillvalue=""))
                table.append(Line(path, number, named))
    except csv.Error as error:
        raise TableError(f"{path} is not valid CSV: {error}.") from error
    if not table:
        raise TableError(f"{path} has a header but no rows.")
    return table
