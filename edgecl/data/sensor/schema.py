"""Which of a log's columns are its channels, its clock, its label and its takes."""

import math
from collections.abc import Sequence

from edgecl.data.sensor import cells, clocks
from edgecl.data.sensor.columns import Column, Role, key
from edgecl.errors import InputError
from edgecl.report import listing

MAYBE_LABELS = ("y", "target", "state", "mode", "type", "tag", "annotation")
SURE_RATES_HZ = (3, 800)  # beyond these, a clock without a unit could as well be a thousand times off


class Schema:
    """Where the columns leave a choice open, it raises InputError rather than guess. `name` is for those messages."""

    def __init__(self, name: str, columns: Sequence[Column]) -> None:
        self._name, self.columns = name, columns
        self.timer = self._choose_timer()
        self.clock = self.timer.clock if self.timer else None
        self.is_timed = bool(self.clock and self.clock.is_time)
        self._labels = self._possible_labels()
        self.label = self._labels[0] if len(self._labels) == 1 else None
        self.takes = self._having(Role.TAKE) + self._unnamed_takes()
        self.channels = [column for column in self._having(Role.CHANNEL) if column not in self.takes]

    def rate_hz(self, expected: float | None) -> float | None:
        if not (self.timer and self.clock and self.is_timed):
            return None
        rates = self.clock.rates_hz()
        for rate in rates:
            if expected and clocks.distance(rate, expected) < 2:
                return rate
        if len(rates) == 1 or SURE_RATES_HZ[0] < rates[0] < SURE_RATES_HZ[1]:
            return rates[0]
        if not expected and round(self.clock.mean_step, 1) == 1:  # most likely it just numbers the rows
            return None
        raise InputError(
            f"{self._name}: column {self.timer.name!r} has no unit, and may mean {rates[0]:.4g} Hz or "
            f"{rates[1]:.4g} Hz; call it time_s, time_ms or time_us, or index if it only counts rows."
        )

    def require_clear_channels(self) -> None:
        if not self.channels:
            raise InputError(f"{self._name} has only clocks, counters and text; name its channels with --channels.")
        for column in self.channels:
            if doubt := self._doubt_about(column):
                raise InputError(f"{self._name}: column {column.name!r} {doubt}, or choose with --channels.")

    def require_clear_label(self, *, has_own_label: bool) -> None:
        """A file that has a class already need not choose among columns that are merely text."""
        if len(self._labels) > 1 and (self._having(Role.LABEL) or not has_own_label):
            names = listing(column.name for column in self._labels)
            raise InputError(f"{self._name}: any of the columns {names} may hold the class; call the right one label.")

    def require_clear_numbers(self, channels: Sequence[int]) -> None:
        for column in (self.columns[index] for index in channels):
            if cell := cells.ambiguous_comma(column.cells):
                raise InputError(
                    f"{self._name}: {cell!r} in column {column.name!r} may have a decimal comma or a thousands "
                    "separator; save the file without thousands separators."
                )

    def _having(self, role: Role) -> list[Column]:
        return [column for column in self.columns if column.role is role]

    def _choose_timer(self) -> Column | None:
        timer = min((column for column in self.columns if column.clock), key=_rank_as_timer, default=None)
        if timer and timer.role is Role.TIME:
            return timer
        for column in self._having(Role.TIME):
            if not column.rises and (column.is_time_of_day or key(column.name) in ("time", "timestamp")):
                raise InputError(f"{self._name}: column {column.name!r} is not in order; sort the rows, oldest first.")
        return timer

    def _possible_labels(self) -> list[Column]:
        """The best kind that there is. Of `activity_id` and `activity`, the names make better classes."""
        named = self._having(Role.LABEL)
        return (
            [column for column in named if key(column.name) == "label"]
            or [column for column in named if column.is_text]
            or named
            or [column for column in self._having(Role.TEXT) if column.is_steady]
        )

    def _unnamed_takes(self) -> list[Column]:
        """Without a header, steady whole numbers ahead of the clock or label are subjects, as WISDM has them."""
        last_known = max((column.index for column in (self.timer, self.label) if column), default=0)
        leading = [column for column in self._having(Role.CHANNEL) if column.index < last_known]
        return leading if all(map(_is_unnamed_code, leading)) else []

    def _doubt_about(self, column: Column) -> str | None:
        if len(column.values) < 0.8 * len(column.cells):
            return "is empty or not a plain number in many rows; put that right"
        if column.rises_evenly and not self.is_timed:
            return "rises as evenly as a clock; call it time if it is one"
        if key(column.name) in MAYBE_LABELS and column.is_whole and column.is_steady and not self.label:
            return "hardly changes, and may be the class; call it label if it is"
        if column.index in (0, len(self.columns) - 1) and _is_unnamed_code(column):
            return "hardly changes, like a label or a subject; add a header that says what it is"
        return None


def _rank_as_timer(column: Column) -> tuple[bool, int, int]:
    """A time before a counter, seconds before the nanoseconds that start again each second, then the finest."""
    assert column.clock
    coarseness = round(math.log2(column.clock.longest_step / column.clock.mean_step))
    return not column.clock.is_time, column.setbacks, coarseness


def _is_unnamed_code(column: Column) -> bool:
    return not column.is_named and column.is_whole and column.is_steady
