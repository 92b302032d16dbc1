"""Sensor logs in delimited text, read a block of rows at a time."""

import csv
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgecl.data import columns
from edgecl.errors import InputError, UnreadableError
from edgecl.report import Report

SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".log", ".dat"})
LONGEST_LINE = 100_000
BLOCK_CELLS = 100_000
OPENING_LINES = 200  # the header is looked for among these

Row = tuple[int, list[str]]
"""A line number and its cells."""


@dataclass(frozen=True)
class Stretch:
    """Consecutive readings (rows, channels) with one label, from one take."""

    values: NDArray[np.float32]
    continues: bool = False  # the stretch before it, with no gap
    first_row: int = 0
    label: str | None = None
    take: str = ""


class Table:
    """Opening one reads its first block, to find its delimiter, its header and what its columns are."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with closing(self._lines()) as lines:
            opening = list(islice(lines, OPENING_LINES))
        self._delimiter = max(";\t,| ", key=lambda delimiter: _numbers_found(opening, delimiter))
        self._start, self._width, self.headings = _find_readings(
            [cells for _, cells in _split(opening, self._delimiter)]
        )
        with closing(self._blocks()) as blocks:
            block = next(blocks)
        self._first_cells = cells = self._by_column([row for row in block if any(row[1])])
        self.columns = columns.classify(self.headings, cells)
        blanks = sum(not any(row) for _, row in block)
        self._blank_ends_take = not self.columns.clock and blanks < 0.4 * len(block)  # or it is double-spaced

    @property
    def names(self) -> list[str]:
        """Of every column; numbers from 1 where the file has no header."""
        return [columns.bare(name) for name in self.headings or map(str, range(1, self._width + 1))]

    def stretches(self, channels: Sequence[int], label: int | None, report: Report) -> Iterator[Stretch]:
        """The readings of these columns, cut at gaps, unreadable rows, and changes of label or take."""
        for column in channels:
            _refuse_thousands(self._path, self.names[column], self._first_cells[column])
        clock, marks = self.columns.clock, [*self.columns.takes, *([] if label is None else [label])]
        last_time, last_mark, row_count, damaged, first_damaged = math.nan, None, 0, 0, 0
        for block in self._blocks():
            block = [row for row in block if self._blank_ends_take or any(row[1])]
            if not block:
                continue
            cells, blank = self._by_column(block), np.array([not any(row) for _, row in block])
            with np.errstate(over="ignore"):
                values = np.stack([columns.numbers(cells[column]) for column in channels], axis=1).astype(np.float32)
            whole = np.isfinite(values).all(axis=1)
            if len(bad := np.flatnonzero(~whole & ~blank)):
                damaged, first_damaged = damaged + len(bad), first_damaged or block[bad[0]][0]

            mark = [
                tuple(cells[column][row].strip() for column in marks) if whole[row] else None
                for row in range(len(block))
            ]
            joined = np.array([now is not None and now == then for then, now in pairwise([last_mark, *mark])])
            if clock:
                times = clock.read(cells[clock.column])
                steps = np.diff(times, prepend=last_time)
                joined &= ~(abs(steps) > clock.longest_step) | _wraps(steps, clock)
                last_time = times[-1]
            last_mark = mark[-1]

            rows_before = row_count + np.cumsum(~blank) - ~blank
            row_count += int((~blank).sum())
            for start, stop in pairwise(sorted({0, *np.flatnonzero(~joined).tolist(), len(block)})):
                if (found := mark[start]) is not None:
                    take = ",".join(found[: len(self.columns.takes)])
                    yield Stretch(
                        values[start:stop],
                        joined[start],
                        int(rows_before[start]),
                        None if label is None else found[-1],
                        take,
                    )
        if damaged:
            report.warn(
                f"{self._path}: left out {damaged} unfinished or unreadable row(s), the first at line {first_damaged}"
            )

    def _by_column(self, rows: Sequence[Row]) -> list[tuple[str, ...]]:
        """A row that is too short, or has stray cells, may have shifted, so none of its cells count."""
        width, nothing = self._width, [""] * self._width
        return list(
            zip(
                *(row[:width] if len(row) >= width and not any(row[width:]) else nothing for _, row in rows),
                strict=True,
            )
        )

    def _blocks(self) -> Iterator[list[Row]]:
        rows = islice(_split(self._lines(), self._delimiter), self._start, None)
        rows = (row for row in rows if not (row[1] and row[1][0].startswith(("#", "//", "%"))))
        while block := list(islice(rows, max(OPENING_LINES, BLOCK_CELLS // self._width))):
            yield block

    def _lines(self) -> Iterator[str]:
        try:
            with self._path.open("rb") as file:
                encoding = json.detect_encoding(file.read(4))  # UTF-8, unless a byte order mark says otherwise
            with self._path.open(encoding=encoding, errors="replace") as text:
                while line := text.readline(LONGEST_LINE + 1):
                    if len(line) > LONGEST_LINE:
                        raise UnreadableError(f"it has a line of over {LONGEST_LINE:,} characters")
                    yield line.replace("\0", "").strip(" \n")
        except OSError as error:
            raise UnreadableError(error.strerror) from error


def _split(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Each line is parsed alone, so that one stray quote cannot swallow the rest of the file."""
    dialect = csv.reader((), delimiter=delimiter, skipinitialspace=True).dialect
    return ((number, next(csv.reader((line,), dialect), [])) for number, line in enumerate(lines, 1))


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(not math.isnan(columns.number(cell)) for cell in cells)


def _numbers_found(lines: Sequence[str], delimiter: str) -> int:
    """How well a delimiter fits. Cutting "0,5;1,5" at its commas leaves a "5;1", which rules them out."""
    rows = [cells for _, cells in _split(lines, delimiter)]
    leftovers = sum(bool(re.fullmatch(r"-?[\d.]+[;\t| ]+-?[\d.]+|.*,", cell)) for row in rows for cell in row)
    return sum(map(_count_numbers, rows)) - 3 * leftovers


def _find_readings(rows: Sequence[list[str]]) -> tuple[int, int, list[str] | None]:
    """The first row of readings, their width, and the header above them if there is one."""
    shapes = [(len(row), _count_numbers(row)) for row in rows]
    usual = Counter(shape for shape in shapes if shape[1]).most_common(1)
    if not usual or usual[0][1] < 2:
        raise UnreadableError("it has no rows of numbers")
    width, count = usual[0][0]
    start = shapes.index((width, count))
    filled = max(len(_trimmed(row)) for row, shape in zip(rows, shapes, strict=True) if shape == (width, count))
    headers = [index for index in range(start) if len(rows[index]) >= filled and _is_header(rows[index][:filled])]
    if not headers:
        return start, filled, None
    while headers[-1] - 1 in headers and _is_units(rows[headers[-1]]):
        headers.pop()
    header = _trimmed(rows[headers[-1]])
    if header[0] in ("#", "//", "%") and len(header) > filled:
        header = header[1:]
    return start, min(width, len(header)), header[:width]


def _trimmed(row: list[str]) -> list[str]:
    return row[: max((index + 1 for index, cell in enumerate(row) if cell.strip()), default=0)]


def _is_header(row: Sequence[str]) -> bool:
    return not _count_numbers(row) and all(map(str.strip, row[1:])) and any(row)


def _is_units(row: Sequence[str]) -> bool:
    names = [cell.strip() for cell in _trimmed(list(row))]
    return len(set(names)) < len(names) or any("/" in name for name in names)


def _wraps(steps: columns.Numbers, clock: columns.Clock) -> NDArray[np.bool_]:
    """Where a counter of 8, 16 or 32 bits ran over."""
    ahead = steps[:, None] + 2.0 ** np.array([8, 16, 32])
    return np.asarray(((ahead > 0) & (ahead <= clock.longest_step)).any(axis=1))


def _refuse_thousands(path: Path, name: str, cells: Sequence[str]) -> None:
    with_comma = [cell for cell in cells if "," in cell]
    grouped = all(re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", cell) for cell in with_comma)
    if with_comma and grouped and len(with_comma) < sum(map(bool, cells)):
        raise InputError(
            f"{path}: {with_comma[0]!r} in column {name!r} may have a decimal comma or a thousands separator. "
            "Save the file without thousands separators."
        )
