"""Delimited text, read a block of rows at a time so that a file of any size fits in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgecl.data.sensor import layout
from edgecl.errors import InputError, UnreadableError

SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".log", ".dat"})
LONGEST_LINE = 100_000
MOST_COLUMNS = 2048
OPENING_LINES = 200  # the header is looked for among these
BLOCK_CELLS = 100_000
BLOCK_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a table, without its blank lines and comments."""

    columns: list[tuple[str, ...]]
    lines: NDArray[np.int64]  # the line number of each row


class Table:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._layout = layout.find(_take(self._lines(), OPENING_LINES))
        self.headings = self._layout.headings
        if len(self.headings) > MOST_COLUMNS:
            raise InputError(
                f"{path} has {len(self.headings):,} columns, and the limit is {MOST_COLUMNS:,}; "
                "give each reading its own row."
            )
        self.first = next(self._blocks(self._layout.lines_above))

    def blocks(self) -> Iterator[Block]:
        """The first is parsed only once, and most recordings are no longer."""
        yield self.first
        yield from self._blocks(int(self.first.lines[-1]))

    def _blocks(self, lines_above: int) -> Iterator[Block]:
        lines, line_number = islice(self._lines(), lines_above, None), lines_above + 1
        while batch := _take(lines, BLOCK_CELLS // max(10, len(self.headings))):
            rows, numbers = layout.split(batch, self._layout.delimiter), line_number + np.arange(len(batch))
            if set(map(len, rows)) != {len(self.headings)} or not all(map(any, rows)):  # most blocks need no mending
                filled = [index for index, row in enumerate(rows) if not self._is_blank(row)]
                rows, numbers = [self._fitted(rows[index]) for index in filled], numbers[filled]
            if rows:
                yield Block(list(zip(*rows, strict=True)), numbers)
            line_number += len(batch)

    def _is_blank(self, row: layout.Row) -> bool:
        """Comments count as blank. A full row that starts with a spreadsheet's #N/A is no comment."""
        return not any(row) or (len(row) != len(self.headings) and row[0].startswith(layout.COMMENT_MARKS))

    def _fitted(self, row: layout.Row) -> layout.Row:
        """The cells of a row that is too short or too long may have shifted, so none of them count."""
        width = len(self.headings)
        return row[:width] if len(row) >= width and not any(row[width:]) else [""] * width

    def _lines(self) -> Iterator[str]:
        try:
            with self._path.open(encoding="utf-8-sig", errors="replace") as text:
                while line := text.readline(LONGEST_LINE + 1):
                    if len(line.removesuffix("\n")) > LONGEST_LINE:
                        raise InputError(
                            f"{self._path} has a line over the limit of {LONGEST_LINE:,} characters; "
                            "give each reading its own line."
                        )
                    yield line.strip(" \n\0")  # a power cut leaves NULs at the end of a file
        except OSError as error:
            raise UnreadableError(error.strerror) from error


def _take(lines: Iterator[str], count: int) -> list[str]:
    """The next `count` lines, or fewer if they are long."""
    batch, characters = [], 0
    for line in islice(lines, count):
        batch.append(line)
        characters += len(line)
        if characters >= BLOCK_CHARACTERS:
            break
    return batch
