"""Readings as a sketch prints them: "0.1,0.2", "ax:0.1 ay:0.2" or "X: 0.1, Y: 0.2 m/s^2".

A line's shape is its text without the numbers. The shape that keeps repeating marks the readings,
so banners, debug prints and garbled lines are passed over, whatever they hold.
"""

import re
from itertools import groupby

import numpy as np

from edgecl.sensors.sensor import LARGEST_READING, MOST_BRIDGED, Counts, Readings

LONGEST_LINE = 8192
FIRST_AGREEING, LATER_AGREEING = 3, 20  # lines in a row that set the shape, and that change it

_NUMBER = re.compile(r"(?<![\w.^+-])([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?![\d.])")
_NAME_AT_END = re.compile(r"(\w+) ?(?:[(\[][^()\[\]]*[)\]])? ?[:=]$")

Shape = tuple[str, ...]


class LineDecoder:
    def __init__(self, counts: Counts) -> None:
        self._counts, self._tail = counts, b""
        self._is_cut = True  # the port opens in mid-line
        self._shape: Shape = ()
        self._names: tuple[str, ...] = ()
        self._header = ""
        self._rival: Shape = ()
        self._rival_rows: list[list[float]] = []
        self._run, self._missed = 0, 0
        self._delivered_run = -1

    def feed(self, data: bytes) -> list[Readings]:
        *lines, self._tail = (self._tail + data).replace(b"\r", b"\n").split(b"\n")
        rows = [row for line in lines for row in self._take(line)]
        if len(self._tail) > LONGEST_LINE:
            self._tail, self._is_cut = b"", True
            self._reject()
        readings = []
        for (run, names), group in groupby(rows, key=lambda row: row[:2]):
            values = np.array([row[2] for row in group], np.float32)
            readings.append(Readings(values=values, names=names, follows=run == self._delivered_run))
            self._delivered_run = run
        return readings

    def _take(self, line: bytes) -> list[tuple[int, tuple[str, ...], list[float]]]:
        """The rows that this line confirms, each with its run and its columns' names."""
        was_cut, self._is_cut = self._is_cut, False
        if not (text := line.decode("ascii", "replace").strip()):
            return []
        parts = _NUMBER.split(text)
        shape, cells = tuple(" ".join(part.split()) for part in parts[::2]), [*map(float, parts[1::2])]
        if not cells:
            self._header = text
        if not cells or was_cut or len(line) > LONGEST_LINE or max(map(abs, cells)) > LARGEST_READING:
            self._reject()
            return []
        rows = [cells]
        if shape != self._rival:
            self._reject(len(self._rival_rows))
            self._rival, self._rival_rows = shape, []
        if shape != self._shape:
            self._rival_rows.append(cells)
            if len(self._rival_rows) < (LATER_AGREEING if self._shape else FIRST_AGREEING):
                return []
            rows, self._rival_rows = self._rival_rows, []
            self._shape, self._names, self._run = shape, _names(shape, self._header), self._run + 1
        self._missed = 0
        return [(self._run, self._names, row) for row in rows]

    def _reject(self, lines: int = 1) -> None:
        self._counts["noise"] += lines
        self._missed += lines
        self._run += self._missed > MOST_BRIDGED


def _names(shape: Shape, header: str) -> tuple[str, ...]:
    """From the words before the numbers, or else from a header that has as many."""
    labelled = [match[1] for text in shape[:-1] if (match := _NAME_AT_END.search(text[-80:]))]
    # With spaces between them, headings could not be told from a banner.
    separator = re.search(r"[,;\t]", header)
    headings = [heading.strip() for heading in header.split(separator[0])] if separator else []
    for names in (labelled, headings if _is_header(headings) else []):
        if len(set(names)) == len(names) == len(shape) - 1:
            return tuple(names)
    return ()


def _is_header(headings: list[str]) -> bool:
    """Not a sentence that happens to have as many commas."""
    return all(re.fullmatch(r"\w+( \w+)?( ?[(\[].*[)\]])?", heading) for heading in headings)
