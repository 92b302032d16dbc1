"""From sensor recordings, in files or arrays, to windows of a model's channels at its rate."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecl.data.names import clean_name
from edgecl.data.sensor import defaults, ranges, runs, tables
from edgecl.data.sensor.logs import Log
from edgecl.data.sensor.recordings import ArrayRecording, Recording, find_channels
from edgecl.data.source import Item, Sample, Source
from edgecl.data.spec import Signals
from edgecl.errors import InputError, UnreadableError
from edgecl.report import Report

SURVEYED_ITEMS = 16  # a new model's input is judged by these
SAME_RATE = 0.05
SLOWEST_RATE = 0.75  # of the model's; below that, the vibrations it learned from are not in the data
MOST_VALUES_RESAMPLED = 4_000_000  # into one window


def describe(source: Source, window: int | None, channels: Sequence[str] | None, rate_hz: float | None) -> Signals:
    """The input of a new model: what was asked for, and for the rest what its first recordings show."""
    recordings = _first_recordings(source)
    names = defaults.channels(recordings, channels)
    rate_hz = rate_hz or defaults.rate_hz(recordings)
    window = window or defaults.window(recordings, names, rate_hz)
    return Signals(window=window, channels=names, rate_hz=rate_hz)


def windows(item: Item, source: Source, spec: Signals, report: Report) -> Iterator[Sample]:
    """Windows that do not overlap, and never span a gap or a change of label."""
    recording, is_file = _open(item, source), isinstance(item.content, Path)
    channels = find_channels(recording, spec.channels)
    length = _readings_per_window(recording, spec, report)
    is_one_window = isinstance(item.content, np.ndarray) and len(item.content) == length
    oddity = None
    for piece in runs.cut(recording.stretches(channels, report), length, item.name, report):
        values = _resample(piece.values, spec.window)
        if not oddity and (oddity := ranges.oddity(values, spec)):
            report.warn(f"{item.name if is_file else source.name}: {oddity}; check its units and its channels' order")
        name = item.name if is_one_window else f"{item.name}[{piece.first_row}:{piece.first_row + length}]"
        label = clean_name(piece.label, "class") if piece.label and source.labelled else ""
        yield Sample(name, values, label, f"{item.recording or source.name}\n{piece.take}")


def _open(item: Item, source: Source) -> Recording:
    content = item.content
    if isinstance(content, Path) and content.suffix.lower() in tables.SUFFIXES:
        return Log(item.name, content, item.label, needs_labels=source.labelled)
    if isinstance(content, np.ndarray) and content.ndim in (1, 2) and content.dtype.kind in "biuf":
        return ArrayRecording(item, content)
    raise InputError(
        f"this model takes sensor recordings, as CSV or (time, channels) arrays, and {item.name} is not one."
    )


def _first_recordings(source: Source) -> list[Recording]:
    """Damaged ones are passed over here, and named when they are read."""
    recordings, problem = [], f"{source.name} is empty."
    for item in source.peek(SURVEYED_ITEMS):
        try:
            recordings.append(_open(item, source))
        except UnreadableError as error:
            problem = f"cannot read {item.name}: {error}."
    if not recordings:
        raise InputError(problem)
    return recordings


def _readings_per_window(recording: Recording, spec: Signals, report: Report) -> int:
    """At the recording's own rate. One that does not tell its rate is taken to have the model's."""
    if not spec.rate_hz or not (rate := recording.rate_hz(spec.rate_hz)) or abs(rate / spec.rate_hz - 1) <= SAME_RATE:
        return spec.window
    length = round(spec.window * rate / spec.rate_hz)
    if rate < SLOWEST_RATE * spec.rate_hz:
        raise InputError(
            f"{recording.name} was recorded at {rate:.4g} Hz, too slow for a model that takes {spec.rate_hz:g} Hz. "
            f"Record faster, or teach a new model with --rate {rate:.4g}."
        )
    if length * len(spec.channels) > MOST_VALUES_RESAMPLED:
        raise InputError(
            f"{recording.name} was recorded at {rate:.4g} Hz, so a window at {spec.rate_hz:g} Hz is over the limit of "
            f"{MOST_VALUES_RESAMPLED:,} values to resample. Record slower, or teach a new model with a higher --rate."
        )
    report.warn(f"resampled recordings from {defaults.rounded(rate):g} Hz to the model's {spec.rate_hz:g} Hz")
    return length


def _resample(values: NDArray[np.float32], length: int) -> NDArray[np.float32]:
    """Pillow's filter widens as it shrinks, so fast vibrations do not alias into slow ones."""
    if len(values) == length:
        return values
    return np.asarray(Image.fromarray(values).resize((values.shape[1], length), Image.Resampling.BICUBIC))
