"""From frames and readings, as they arrive, to samples in a model's shape."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecl.data import pictures
from edgecl.data.sensor import defaults
from edgecl.data.sensor.columns import Column
from edgecl.data.sensor.recordings import ArrayRecording, find_channels
from edgecl.data.sensor.schema import Schema
from edgecl.data.source import Item
from edgecl.data.spec import InputSpec, Pictures, Signals
from edgecl.sensors.sensor import Capture, Event, Frame, Readings

HOPS_PER_WINDOW, HOPS_TO_FRESH = 16, 2
FRESH_FRAME_S = 0.1
SURVEY_S, SURVEY_READINGS = 2.0, 16  # at least both, before an untold rate or unnamed columns are judged


@dataclass(frozen=True, kw_only=True)
class LiveSample(Capture):
    content: Image.Image | NDArray[np.float32]
    spec: InputSpec
    began: float  # the clock at its oldest part
    is_fresh: bool  # unlike the last fresh one enough to be worth recording
    sequence: int = 0  # the device's, for its last reading

    @cached_property
    def values(self) -> NDArray[Any]:
        """Only now is a frame resized, so one that nothing looks at costs nothing."""
        if isinstance(self.content, Image.Image):
            assert isinstance(self.spec, Pictures)
            return pictures.prepare(self.content, self.spec, "the frame")
        return self.content


class Framer:
    def __init__(self, spec: Pictures) -> None:
        self.spec, self._fresh_at = spec, -math.inf

    def samples(self, frame: Event, *, is_paced: bool) -> Iterator[LiveSample]:
        assert isinstance(frame, Frame)
        pictures.require_crop_within(frame.picture, self.spec, "the frame")
        if is_fresh := frame.clock >= self._fresh_at or not is_paced:
            self._fresh_at = max(self._fresh_at, frame.clock - FRESH_FRAME_S / 2) + FRESH_FRAME_S
        yield LiveSample(
            content=frame.picture,
            spec=self.spec,
            began=frame.clock,
            is_fresh=is_fresh,
            clock=frame.clock,
            time=frame.time,
        )


class Windower:
    """Overlapping windows of a model's channels. None spans a gap.

    Without a spec it works one out from the first readings, with the choices that a CSV file would get.
    """

    def __init__(
        self, spec: Signals | None, *, window: int | None, channels: Sequence[str] | None, rate_hz: float | None
    ) -> None:
        self.spec, self._window, self._channels, self._rate_hz = spec, window, channels, rate_hz
        self.is_settled = spec is not None  # or other columns, as from new firmware, get another spec
        self._layout: tuple[tuple[str, ...], int] | None = None
        self._columns: list[int] | None = None
        self._survey: list[Readings] = []
        self._held: NDArray[np.float64] | None = None  # each reading with its clock
        self._hops = 0

    def samples(self, readings: Event, *, is_paced: bool) -> Iterator[LiveSample]:
        """Raises InputError while the columns do not suit the model. Paced readings arrive as they are made."""
        assert isinstance(readings, Readings)
        if (layout := (readings.names, readings.values.shape[1])) != self._layout:
            self._layout, self._columns, self._survey = layout, None, []
            self.spec = self.spec if self.is_settled else None
        self._survey.append(readings)
        if self._columns is None:
            if not self._is_surveyed(is_paced=is_paced):
                return
            self._held = None
            try:
                self._columns = self._choose_columns(is_paced=is_paced)
            finally:
                self._survey = self._survey if self._columns else []
        due, self._survey = self._survey, []
        for block in due:
            yield from self._cut(block)

    def _is_surveyed(self, *, is_paced: bool) -> bool:
        first, last = self._survey[0], self._survey[-1]
        if self.spec and (last.names or last.values.shape[1] == len(self.spec.channels)):
            return True
        is_told = bool(last.rate_hz or (self._rate_hz and self._channels and last.names)) or not is_paced
        enough = sum(len(block.values) for block in self._survey) >= SURVEY_READINGS
        return enough and (is_told or last.clock - first.clock >= SURVEY_S)

    def _choose_columns(self, *, is_paced: bool) -> list[int]:
        last, values = self._survey[-1], np.concatenate([block.values for block in self._survey])
        source = ArrayRecording(Item("the source", values, channels=last.names), values)
        # A source that states its rate sends only channels. Others may print their clock or a counter too.
        if not last.rate_hz and not (self.spec and len(self.spec.channels) == values.shape[1]):
            cells = values[-2000:].T.astype(str).tolist()
            columns = [Column(index, name, cells[index]) for index, name in enumerate(source.names)]
            source.channels = [column.index for column in Schema(source.name, columns).channels] or source.channels
        if not self.spec:
            rate_hz = self._rate_hz or last.rate_hz or (self._measured_rate() if is_paced else None)
            self.spec = Signals(
                window=self._window or defaults.ideal_window(rate_hz),
                channels=defaults.channels([source], self._channels),
                rate_hz=rate_hz,
            )
        return find_channels(source, self.spec.channels)

    def _measured_rate(self) -> float:
        """Over the later half, since the first readings may have been waiting in a buffer."""
        first, *rest = self._survey[(len(self._survey) - 1) // 2 :]
        return float(f"{sum(len(block.values) for block in rest) / (rest[-1].clock - first.clock):.2g}")

    def _cut(self, block: Readings) -> Iterator[LiveSample]:
        assert self.spec
        held, window = (
            np.column_stack([block.values[:, self._columns], [block.clock] * len(block.values)]),
            self.spec.window,
        )
        if block.follows and self._held is not None:
            held = np.concatenate([self._held, held])
        else:
            self._hops = 0
        while len(held) >= window:
            yield LiveSample(
                content=held[:window, :-1].astype(np.float32),
                spec=self.spec,
                began=held[0, -1],
                is_fresh=self._hops % HOPS_TO_FRESH == 0,
                sequence=block.first + len(block.values) - 1 - (len(held) - window),
                clock=block.clock,
                time=block.time,
            )
            held, self._hops = held[max(1, window // HOPS_PER_WINDOW) :], self._hops + 1
        self._held = held
