"""The values that a sensor model was taught on, and input that lies far from them."""

from collections.abc import Iterable

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgecl.data.spec import Signals

LEVEL_FACTOR = 3  # well under the 9.8 between g and m/s², or the 57 between radians and degrees


def measured(spec: Signals, batches: Iterable[NDArray[np.float32]]) -> Signals:
    """The spec with its ranges widened to cover these windows, and a normalisation if it has none yet."""
    extremes, levels = [*filter(None, (spec.low, spec.high))], [*spec.levels]
    count, total, squares = 0, np.zeros(len(spec.channels)), np.zeros(len(spec.channels))
    for batch in batches:
        readings = batch.reshape(-1, len(spec.channels)).astype(np.float64)
        count, total, squares = count + len(readings), total + readings.sum(0), squares + (readings**2).sum(0)
        extremes += [readings.min(0), readings.max(0)]
        levels += [_level(batch).min(), _level(batch).max()]
    low, high, mean = np.min(extremes, axis=0), np.max(extremes, axis=0), total / count
    # A channel that never moved is left unscaled, so that it cannot swamp the rest once it does.
    std = np.where(low < high, np.sqrt(np.maximum(squares / count - mean**2, (1e-6 * mean) ** 2)), 1)
    return msgspec.structs.replace(
        spec,
        mean=spec.mean or tuple(mean.tolist()),
        std=spec.std or tuple(std.tolist()),
        low=tuple(low.tolist()),
        high=tuple(high.tolist()),
        levels=(float(min(levels)), float(max(levels))),
    )


def oddity(window: NDArray[np.float32], spec: Signals) -> str | None:
    """What is far outside the taught range about a window, if anything."""
    if not spec.levels:
        return None
    low, high = np.array(spec.low), np.array(spec.high)
    outside = (abs(window - (low + high) / 2) > 0.75 * (high - low)).mean(0) > 0.5
    for index in np.flatnonzero(outside):
        return f"{spec.channels[index]} is far outside the taught range of {low[index]:.3g} to {high[index]:.3g}"
    if not spec.levels[0] / LEVEL_FACTOR <= (level := _level(window)) <= spec.levels[1] * LEVEL_FACTOR:
        return f"readings are far {'below' if level < spec.levels[0] else 'above'} the taught range"
    return None


def _level(windows: NDArray[np.float32]) -> NDArray[np.float64]:
    return np.asarray(np.sqrt(np.square(windows, dtype=np.float64).mean((-2, -1))))
