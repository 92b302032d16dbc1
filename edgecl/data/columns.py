"""What each column of a sensor log is: a channel, a clock, a label or bookkeeping."""

import math
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "μs", "usec", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nanos", "nanoseconds"), 1e-9),
}
_CLOCK_WORDS = frozenset(["time", "timestamp", "stamp", "datetime", "date", "epoch", "elapsed", "uptime", "clock", "millis", "micros"])
_COUNTER_WORDS = frozenset(["counter", "index", "idx", "seq", "sequence", "sample", "packet", "frame", "row", "tick", "ticks", "id", "unnamed"])
_TAKE_WORDS = frozenset(["subject", "user", "participant", "session", "recording", "take", "trial"])
_LABEL_NAMES = re.compile(r"(label|class|activity|category|gesture|terrain)(s|id|name|label)?")
_TYPICAL_RATE_HZ = 50


def bare(heading: str) -> str:
    """A heading without its unit: "ax (m/s²)" is "ax". "acc[0]" stays whole."""
    return re.sub(r"\s*[(\[](?!\d+[)\]])[^()\[\]]*[)\]]$", "", heading.strip()).lstrip("#%/ ")


def key(heading: str) -> str:
    """What two spellings of one channel have in common: "Acc X" and "acc_x" are "accx"."""
    return re.sub(r"[\W_]", "", bare(heading).casefold())


def numbers(cells: Sequence[str]) -> Numbers:
    """NaN where a cell is not a number. A comma is a decimal point."""
    with suppress(ValueError):
        return np.array(cells, np.float64)
    return np.array([number(cell) for cell in cells])


def number(cell: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan


def moments(cells: Sequence[str]) -> Numbers:
    """Seconds, from ISO dates or times of day; NaN where a cell is neither."""
    seconds = np.full(len(cells), np.nan)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # NumPy applies a time zone, and then warns that it keeps none
        for row, cell in enumerate(cells):
            if ":" in cell:
                with suppress(ValueError):
                    text = cell.strip().replace(",", ".").replace("/", "-")
                    seconds[row] = (
                        np.datetime64(f"1970-01-01T{text}" if text[2] == ":" else text, "us").astype(int) / 1e6
                    )
    return seconds


@dataclass(frozen=True)
class Clock:
    column: int
    is_text: bool
    is_time: bool  # or it only counts
    unit: float | None  # seconds, where the file tells
    step: float  # the mean from one row to the next
    longest_step: float  # any longer is a gap

    def read(self, cells: Sequence[str]) -> Numbers:
        return moments(cells) if self.is_text else numbers(cells)

    def rate_hz(self, expected: float | None) -> float | None:
        """An unstated unit is the one that puts the rate nearest the expected one."""
        if self.unit:
            return 1 / (self.step * self.unit)
        if not self.is_time or (self.step == 1 and not expected):  # 1 s and 1 ms are both common
            return None
        rates = [1 / (self.step * unit) for unit in set(_UNITS.values())]
        return min(rates, key=lambda rate: abs(math.log(rate / (expected or _TYPICAL_RATE_HZ))))


@dataclass(frozen=True)
class Columns:
    """Indices into a row."""

    channels: tuple[int, ...]
    clock: Clock | None
    label: int | None
    takes: tuple[int, ...]  # a change in one starts another recording
    texts: tuple[int, ...]


def classify(headings: Sequence[str] | None, cells: Sequence[Sequence[str]]) -> Columns:
    """Judge each column by its heading, if there is one, and by its first cells."""
    channels, clocks, labels, takes, texts = [], [], [], [], []
    for index, column in enumerate(cells):
        heading = headings[index] if headings else None
        words = _words(heading or "")
        values = numbers(column)
        is_text = bool(
            np.isnan(values).all() or np.isnan(values).mean() > 0.5 > np.mean([not cell.strip() for cell in column])
        )
        values = moments(column) if is_text else values
        steps = np.diff(values[np.isfinite(values)])
        if heading and _LABEL_NAMES.fullmatch(key(heading)):
            labels.append(index)
        elif words & _TAKE_WORDS and not words & _CLOCK_WORDS:
            takes.append(index)
        elif is_text and not len(steps):
            texts += [index] if any(map(str.strip, column)) else []
        elif is_text or heading == "" or _is_bookkeeping(words, steps):
            if (steps > 0).any() and (steps < 0).mean() < 0.1:
                clocks.append(_clock(index, is_text, words, values, steps))
        else:
            channels.append(index)
    clock = max(
        clocks,
        key=lambda clock: (clock.is_time, -clock.longest_step / clock.step // 10, bool(clock.unit)),
        default=None,
    )
    return Columns(tuple(channels), clock, labels[0] if labels else None, tuple(takes), tuple(texts))


def _words(heading: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold()))


def _is_bookkeeping(words: set[str], steps: Numbers) -> bool:
    """Named as a clock or counter, or rising as steadily as one."""
    if words & (_CLOCK_WORDS | _COUNTER_WORDS) or words & {"sec", "secs", "nsec", "nsecs", "nanosec"} == words != set():
        return True
    if len(steps) < 7 or (steps > 0).mean() < 0.98:
        return False
    return bool(np.mean(abs(steps / np.median(steps) - 1) <= 0.5) > 0.9)


def _clock(column: int, is_text: bool, words: set[str], values: Numbers, steps: Numbers) -> Clock:
    # The high percentile lets through the pauses of a logger that stamps its readings in bursts.
    longest = 3 * float(np.percentile(steps[steps > 0], 97, method="lower"))
    step = float(steps[(steps >= 0) & (steps <= longest)].mean())
    is_time = is_text or bool(words & (_CLOCK_WORDS | _UNITS.keys())) or not (words & _COUNTER_WORDS or step == 1)
    units = [_UNITS[word] for word in words & _UNITS.keys()]
    units += [
        unit
        for unit in set(_UNITS.values())
        if 1e9 < np.nanmax(values) * unit < 4e9 and step * unit <= 10 and step * unit > 1e-5
    ]
    return Clock(column, is_text, is_time, 1.0 if is_text else units[0] if units else None, step, longest)
