"""One sensor recording, whether a log file or an array: its columns, its rate and its readings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from edgecl.data.sensor import columns
from edgecl.data.source import Item
from edgecl.errors import InputError, UnreadableError
from edgecl.report import Report, listing

PICKED = "#"  # marks a channel that --channels picked by its column's number, as in "#3"


@dataclass(frozen=True, kw_only=True)
class Stretch:
    """Consecutive readings with one label, from one take. A run is a stretch and those that continue it."""

    values: NDArray[np.float32]  # (rows, channels)
    label: str
    take: str = ""
    first_row: int = 0
    continues: bool = False


class Recording(Protocol):
    name: str
    names: list[str]  # of every column; numbers where it has none
    channels: list[int]  # the columns that hold readings

    def require_clear_channels(self) -> None:
        """Raise InputError if only the user can tell which columns are channels."""

    def rate_hz(self, expected: float | None) -> float | None:
        """None if the recording does not tell."""

    def stretches(self, channels: Sequence[int], report: Report) -> Iterator[Stretch]:
        """The readings of these columns, in order."""


class ArrayRecording:
    """(time, channels) or (time,), with its item's channel names and rate."""

    def __init__(self, item: Item, values: NDArray[Any]) -> None:
        self._values = values if values.ndim == 2 else values[:, None]
        self.name, self._label, self._rate_hz = item.name, item.label, item.rate_hz
        self.channels = list(range(self._values.shape[1]))
        self.names = list(item.channels) or [str(index + 1) for index in self.channels]
        if len(self.names) != len(self.channels):
            raise InputError(f"{item.name} has {len(self.names)} channel names for {len(self.channels)} channels.")

    def require_clear_channels(self) -> None:
        pass

    def rate_hz(self, expected: float | None) -> float | None:
        return self._rate_hz

    def stretches(self, channels: Sequence[int], report: Report) -> Iterator[Stretch]:
        with np.errstate(over="ignore"):
            values = self._values[:, channels].astype(np.float32)
        if not np.isfinite(values).all():
            raise UnreadableError("it holds NaN or infinity")
        yield Stretch(values=values, label=self._label)


def are_named(names: Sequence[str]) -> bool:
    return not all(name.removeprefix(PICKED).isdigit() for name in names)


def find_channels(recording: Recording, wanted: Sequence[str]) -> list[int]:
    """The columns of a model's channels: by name, or by position where either side has no names."""
    keys = [columns.key(name) for name in recording.names]
    missing = [name for name in wanted if columns.key(name) not in keys]
    is_nameless = bool(recording.channels) and not are_named([recording.names[index] for index in recording.channels])
    if all(map(str.isdigit, wanted)) or (missing and (is_nameless or not are_named(wanted))):
        return _by_position(recording, wanted)
    if missing:
        raise InputError(
            f"{recording.name} has no channel {listing(missing)}; its columns are {listing(recording.names, 20)}."
        )
    if twice := [name for name in wanted if keys.count(columns.key(name)) > 1]:
        raise InputError(f"{recording.name} has more than one column called {twice[0]!r}; give each its own name.")
    return [keys.index(columns.key(name)) for name in wanted]


def _by_position(recording: Recording, wanted: Sequence[str]) -> list[int]:
    if len(recording.channels) != len(wanted):
        raise InputError(
            f"{recording.name} has {len(recording.channels)} channels, and the model takes {len(wanted)}: "
            f"{listing(wanted, 20)}. Without names on both sides, the counts must agree."
        )
    return recording.channels
