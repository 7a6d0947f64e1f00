"""A list, a page at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Window:
    number: int = 0
    size: int = 50

    @property
    def offset(self) -> int:
        return self.number * self.size

    def within(self, total: int) -> Window:
        """The last page, if the list has become too short for this one."""
        return replace(self, number=min(self.number, max(total - 1, 0) // self.size))


@dataclass(frozen=True)
class Page[Row]:
    rows: Sequence[Row]
    window: Window
    total: int
    """A search counts only as far as one row past this page."""

    @property
    def has_next(self) -> bool:
        return self.total > self.window.offset + self.window.size


def page_of[Row](
    ids: Sequence[int], window: Window, read: Callable[[Sequence[int]], Sequence[Row]]
) -> Page[Row]:
    """Reads only the rows of that page, or of the last if there are too few."""
    window = window.within(len(ids))
    return Page(read(ids[window.offset : window.offset + window.size]), window, len(ids))
