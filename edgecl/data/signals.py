"""From sensor recordings, in files or arrays, to windows of a model's channels at its rate."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecl.data import columns, ranges
from edgecl.data.names import clean_name
from edgecl.data.source import Item, Sample, Source
from edgecl.data.spec import WINDOWS, Signals
from edgecl.data.tables import SUFFIXES, Stretch, Table
from edgecl.errors import InputError, UnreadableError
from edgecl.report import Report, listing

WINDOW_SECONDS, UNTIMED_WINDOW, DEFAULT_WINDOWS = 1.7, 128, (32, 1024)
SAME_RATE = 0.05
SLOWEST_RATE = 0.75  # of the model's; below that, the vibrations it learned from are not in the data


class Recording:
    """One item's readings, with the columns that could be channels."""

    def __init__(self, item: Item, source: Source) -> None:
        self.item, self._table, self._rate_hz = item, None, source.rate_hz
        if isinstance(item.content, Path) and item.content.suffix.lower() in SUFFIXES:
            self._table = Table(item.content)
            self.names, self.usual = self._table.names, list(self._table.columns.channels)
            return
        if (
            isinstance(item.content, Path | Image.Image)
            or item.content.ndim not in (1, 2)
            or item.content.dtype.kind not in "biuf"
        ):
            raise InputError(
                f"this model takes sensor recordings, as CSV or (time, channels) arrays, and {item.name} is not one."
            )
        with np.errstate(over="ignore"):
            self._values = item.content.astype(np.float32).reshape(len(item.content), math.prod(item.content.shape[1:]))
        self.usual = list(range(self._values.shape[1]))
        self.names = list(source.channels) or [str(index + 1) for index in self.usual]
        if len(self.names) != len(self.usual):
            raise InputError(f"{source.name} has {len(self.names)} channel names for {len(self.usual)} channels.")

    def rate_hz(self, expected: float | None) -> float | None:
        clock = self._table and self._table.columns.clock
        return clock.rate_hz(expected) if clock else self._rate_hz

    def find(self, channels: Sequence[str]) -> list[int]:
        """The columns of these channels: by name, or by position where either side has no names."""
        named, wanted_named = (not all(name.isdigit() for name in names) for names in (self.names, channels))
        all_channels = wanted_named or int(channels[-1]) - int(channels[0]) == len(channels) - 1
        if not (named and wanted_named) and all_channels and len(self.usual) == len(channels):
            return self.usual
        if not named and (wanted_named or (self._table is None and channels[0] == "1" and all_channels)):
            raise InputError(
                f"{self.item.name} has {len(self.usual)} unnamed channels, and the model takes {len(channels)}: {listing(channels, 20)}."
            )
        keys = [columns.key(name) for name in self.names]
        if missing := [name for name in channels if columns.key(name) not in keys]:
            raise InputError(
                f"{self.item.name} has no channel {listing(missing)}; its columns are {listing(self.names, 20)}."
            )
        if twice := [name for name in channels if keys.count(columns.key(name)) > 1]:
            raise InputError(
                f"{self.item.name} has more than one column called {listing(dict.fromkeys(twice))}; give each its own name."
            )
        return [keys.index(columns.key(name)) for name in channels]

    def stretches(self, channels: Sequence[int], report: Report) -> Iterator[Stretch]:
        if self._table is None:
            if not np.isfinite(values := self._values[:, channels]).all():
                raise UnreadableError("it holds NaN or infinity")
            return iter([Stretch(values)])
        found = self._table.columns
        only_text = found.texts[0] if len(found.texts) == 1 and not self.item.label else None
        return self._table.stretches(channels, only_text if found.label is None else found.label, report)


def describe(source: Source, window: int | None, channels: Sequence[str] | None, rate_hz: float | None) -> Signals:
    """The input of a new model: what was asked for, and for the rest what its first recordings show."""
    found: list[tuple[Recording, list[int]]] = []
    for item in source.peek(16):
        try:
            recording = Recording(item, source)
            recording.stretches(recording.usual, Report())
        except UnreadableError as error:
            problem = f"{item.name}: {error}"
            continue
        channels = channels or [recording.names[index] for index in recording.usual]
        if not channels:
            raise InputError(f"{item.name} has only clocks, counters and text; name its channels with --channels.")
        found.append((recording, recording.find(channels)))
    if not found:
        raise InputError(f"{source.name} holds no recording that could be read ({problem}).")

    rates = [recording.rate_hz(rate_hz) for recording, _ in found]
    if not rate_hz and any(rates):
        rate_hz = float(f"{sorted(filter(None, rates))[(sum(map(bool, rates)) - 1) // 2]:.3g}")
    if not window:
        lengths = [
            length * (rate_hz / rate if rate and rate_hz else 1)
            for (recording, chosen), rate in zip(found, rates, strict=True)
            for length in _run_lengths(islice(recording.stretches(chosen, Report(quiet=True)), 200))
        ]
        window = _default_window(lengths, rate_hz, isinstance(found[0][0].item.content, Path))
    recording, chosen = found[0]
    names = channels if channels and recording.names[0].isdigit() else [recording.names[index] for index in chosen]
    return Signals(window=window, channels=tuple(names), rate_hz=rate_hz)


def windows(item: Item, source: Source, spec: Signals, report: Report) -> Iterator[Sample]:
    """Windows that do not overlap, and never span a gap or a change of label."""
    recording = Recording(item, source)
    span = _span(recording, spec, report)
    needed, produced, longest = round(span), 0, 0
    pending, first_row, is_odd = np.empty((0, len(spec.channels)), np.float32), 0, False
    for stretch in recording.stretches(recording.find(spec.channels), report):
        if stretch.continues:
            pending = np.concatenate([pending, stretch.values])
        else:
            pending, first_row = stretch.values, stretch.first_row
        longest = max(longest, len(pending))
        label = item.label if stretch.label is None else stretch.label and clean_name(stretch.label, "class")
        while len(pending) >= needed:
            values, pending = _resample(pending[:needed], spec.window), pending[needed:]
            if not is_odd and (oddity := ranges.oddity(values, spec)):
                is_odd = True
                report.warn(
                    f"{item.name if isinstance(item.content, Path) else source.name}: {oddity}. Check its units and the order of its channels."
                )
            whole = not isinstance(item.content, Path) and len(item.content) == needed
            name = item.name if whole else f"{item.name}[{first_row}:{first_row + needed}]"
            yield Sample(name, values, label, f"{item.recording or source.name}\n{stretch.take}")
            first_row, produced = first_row + needed, produced + 1
    if not produced:
        raise UnreadableError(f"its longest run is {longest} readings, and a window takes {needed}")


def _span(recording: Recording, spec: Signals, report: Report) -> float:
    """How many of the recording's readings make one window."""
    rate = recording.rate_hz(spec.rate_hz)
    if not (rate and spec.rate_hz) or abs(rate / spec.rate_hz - 1) <= SAME_RATE:
        return spec.window
    if rate < SLOWEST_RATE * spec.rate_hz:
        raise InputError(
            f"{recording.item.name} was recorded at {rate:.3g} Hz, too slow for a model that takes {spec.rate_hz:g} Hz. "
            f"Record faster, or teach a new model with --rate {rate:.3g}."
        )
    report.warn(f"resampled recordings from {rate:.3g} Hz to the model's {spec.rate_hz:g} Hz")
    return spec.window * rate / spec.rate_hz


def _resample(values: NDArray[np.float32], length: int) -> NDArray[np.float32]:
    """Pillow's filter widens as it shrinks, so fast vibrations do not alias into slow ones."""
    if len(values) == length:
        return values
    return np.asarray(Image.fromarray(values).resize((values.shape[1], length), Image.Resampling.BICUBIC))


def _run_lengths(stretches: Iterable[Stretch]) -> list[int]:
    lengths: list[int] = []
    for stretch in stretches:
        lengths.append(len(stretch.values) + (lengths.pop() if stretch.continues else 0))
    return lengths


def _default_window(lengths: Sequence[float], rate_hz: float | None, from_files: bool) -> int:
    """Arrays are windows already. In files, the window shrinks so that short takes, such as gestures, still fit."""
    usable = [length for length in lengths if length >= max(lengths) / 4] or [0]
    typical = int(np.percentile(usable, 10, method="lower"))
    if from_files or typical not in WINDOWS:
        return min(
            typical, int(np.clip(round(WINDOW_SECONDS * rate_hz), *DEFAULT_WINDOWS)) if rate_hz else UNTIMED_WINDOW
        )
    return typical
