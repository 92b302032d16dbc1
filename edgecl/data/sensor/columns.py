"""What each column of a sensor log is, judged by its heading and its first cells.

Neither is enough alone: `t` may be a temperature, `index` a finger, and a wheel's odometer rises like a clock.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise

import numpy as np

from edgecl.data.sensor import cells, clocks

_UNITS_S = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "μs", "usec", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nsec", "nsecs", "nanos", "nanosec", "nanoseconds"), 1e-9),
}
_BLANKS = ("", "nan")
_UNIT_IN_BRACKETS = re.compile(r"(?<=\S)\s*[(\[](?!(\d+|[xyzXYZ])[)\]])[^()\[\]]*[)\]]$")

# These match a whole name, written as words in lower case and without its unit.
_TIME = re.compile(r"(.* )?(time|datetime|date|uptime|elapsed|dt)|.*stamp\b.*")
_MAYBE_TIME = re.compile(r"t|ts|zeit|temps|tempo|tiempo|(.* )?(time|times|epoch|elapsed|clock|utc|millis|micros)( .*)?")
_COUNTER = re.compile(r"unnamed|(.* )?(seq|counter)")
_MAYBE_COUNTER = re.compile(r"(.* )?(id|idx|index|no|nr|num|number)|n|i|count|sample|packet|frame|row|tick|sequence")
_LABEL = re.compile(r"(label|class|activity|category|gesture|terrain|surface)s? ?(id|name|label|code|type)?")
_TAKE = re.compile(
    r"(subject|user|participant|person|session|recording|take|trial|run|episode|repetition)"
    r" ?(id|name|index|no|nr|num|number)?"
)
_TAKE_IF_TEXT = re.compile(r"(.* )?(id|sensor|device|topic|file|filename)( name| type)?")


class Role(Enum):
    CHANNEL = auto()
    TIME = auto()
    COUNTER = auto()
    LABEL = auto()
    TAKE = auto()  # a subject, a session or the like: a change starts another recording
    TEXT = auto()
    EMPTY = auto()


def bare(heading: str) -> str:
    """A heading without its unit: "ax (m/s²)" is "ax". "acc[0]" and "acc (x)" stay whole."""
    return _UNIT_IN_BRACKETS.sub("", heading.strip()).lstrip("#%/ ")


def key(heading: str) -> str:
    """What two spellings of one channel have in common: "Acc X" and "acc_x" are "accx"."""
    return re.sub(r"[\W_]", "", bare(heading).casefold())


class Column:
    """`cells` are those of the file's first block, and `values` the numbers or times among them."""

    def __init__(self, index: int, heading: str, first_cells: Sequence[str]) -> None:
        self.index, self.cells = index, first_cells
        self.name = bare(heading) or str(index + 1)
        self.is_named = not self.name.isdigit()
        self.unit_s = _time_unit(heading)
        self._phrase = " ".join(word for word in _words(bare(heading)) if word not in _UNITS_S)
        self._is_index = index == 0 and not bare(heading)  # as pandas and R write one
        values = cells.numbers(first_cells)
        is_full = np.isfinite(values).all()
        self._filled = first_cells if is_full else [cell for cell in first_cells if cell.strip().lower() not in _BLANKS]
        self.is_time_of_day = _share(np.isfinite(cells.times_of_day(self._filled[:20]))) > 0.5
        values = self.read(first_cells) if self.is_time_of_day else values
        self.values = values[np.isfinite(values)]
        self._steps = np.diff(self.values)

    def read(self, column: Sequence[str]) -> cells.Numbers:
        return cells.times_of_day(column) if self.is_time_of_day else cells.numbers(column)

    @cached_property
    def role(self) -> Role:
        if _LABEL.fullmatch(self._phrase) and self.is_whole:
            return Role.LABEL
        if not self._filled:
            return Role.EMPTY
        if _TAKE.fullmatch(self._phrase):
            return Role.TAKE
        if self._is_time():
            return Role.TIME
        if self.is_text:
            repeats = len(set(self._filled)) < 0.1 * len(self._filled)
            return Role.TAKE if _TAKE_IF_TEXT.fullmatch(self._phrase) and repeats else Role.TEXT
        if self.is_whole and self._phrase.split()[-1:] == ["id"] and _share(self._steps > 0) < 0.8:
            return Role.TAKE
        return Role.COUNTER if self._is_counter() else Role.CHANNEL

    @cached_property
    def clock(self) -> clocks.Clock | None:
        if self.role not in (Role.TIME, Role.COUNTER) or not self.rises:
            return None
        unit_s = 1.0 if self.is_time_of_day else self.unit_s
        return clocks.measure(self.values, is_time=self.role is Role.TIME, unit_s=unit_s)

    @property
    def is_text(self) -> bool:
        """Text is ignored, so readings in a spelling that cannot be read, such as "9.81g", must not pass for it."""
        if len(self.values) > 0.2 * len(self._filled):
            return False
        return self.is_steady or not any(re.search(r"\d[.,]\d", cell) for cell in self._filled[:20])

    @property
    def is_whole(self) -> bool:
        return not (self.values % 1).any()

    @property
    def is_steady(self) -> bool:
        """It keeps each value for many rows, as a label does."""
        return _share(np.array([now != then for then, now in pairwise(self._filled)])) < 0.1

    @property
    def setbacks(self) -> int:
        return int((self._steps < 0).sum())

    @property
    def rises(self) -> bool:
        """It never falls, except to start again."""
        return bool(self.setbacks <= 0.15 * (self._steps > 0).sum())

    @property
    def rises_evenly(self) -> bool:
        if len(self._steps) < 7 or (step := np.median(self._steps)) <= 0:
            return False
        return self.rises and _share(abs(self._steps / step - 1) <= 0.5) > 0.9

    def _is_time(self) -> bool:
        if self.is_time_of_day or _TIME.fullmatch(self._phrase):
            return True
        if not (self.rises and self._steps.any()):
            return False
        if self.unit_s:
            return True
        ticks_often = _share(self._steps > 0) > 0.05  # as a warming sensor's temperature does not
        if _MAYBE_TIME.fullmatch(self._phrase):
            return ticks_often
        if self._is_counter():
            return False
        if self.is_named:  # by a word that is not known here, so it takes Unix time to be sure
            return self.rises_evenly and self.values.min() > clocks.UNIX_TIME_S[0]
        # Only in the first column, where clocks usually are, may one that has no name be uneven.
        return self.rises_evenly or (self.index == 0 and ticks_often and _share(self._steps < 0) < 0.005)

    def _is_counter(self) -> bool:
        if not self.is_whole:
            return False
        if self._is_index or _COUNTER.fullmatch(self._phrase):
            return True
        if _MAYBE_COUNTER.fullmatch(self._phrase):
            return self.rises and bool(self._steps.any())
        return len(self._steps) >= 7 and _share(self._steps == 1) > 0.85


def _words(heading: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold())


def _time_unit(heading: str) -> float | None:
    """Of "time_ms" or "Zeit (s)", but not of "speed (m/s)" or the sensor "s1"."""
    words = _words(heading)
    is_rate = re.search(r"\w/\w+\W*$|_(m|rad|deg|per)_s$|\d\W*$", heading.strip())
    return _UNITS_S.get(words[-1]) if words and not is_rate else None


def _share(flags: cells.Flags) -> float:
    return float(flags.mean()) if len(flags) else 0.0
