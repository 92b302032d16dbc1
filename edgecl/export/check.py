"""Run an export against the learner."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgecl.errors import ExportError
from edgecl.export.samples import Samples
from edgecl.network import outputs
from edgecl.network.graph import Floats
from edgecl.runtime.metadata import Metadata

BATCH_SIZES = (1, 2, 9)
FP32_TOLERANCE, FP32_OTHER_TOLERANCE = 1e-4, 1e-3  # for probabilities, and for the other outputs
LEAST_AGREEMENT = {"fp16": 0.99, "int8": 0.95}

Score = Callable[[NDArray[Any]], Mapping[str, Floats]]


class Match(NamedTuple):
    difference: float  # the largest, between two probabilities
    agreement: float  # the share of equal labels, on the task with the lowest


def in_batches(score: Score, values: NDArray[Any]) -> dict[str, Floats]:
    """Scores of all the samples, in batches that take each of BATCH_SIZES in turn."""
    results, start, sizes = [], 0, cycle(BATCH_SIZES)
    while start < len(values):
        results.append(score(values[start : (start := start + next(sizes))]))
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}


def require_match(export: Score, expected: Mapping[str, Floats], samples: Samples, metadata: Metadata) -> Match:
    given, precision = in_batches(export, samples.values), metadata.precision
    gaps = {name: float(abs(given[name] - expected[name]).max()) for name in expected}
    scores, expected = ({task: side[outputs.scores(task)] for task in metadata.classes} for side in (given, expected))
    difference = float(np.max([gaps.pop(outputs.scores(task)) for task in expected]))
    if not difference <= (FP32_TOLERANCE if precision == "fp32" else 1):
        raise ExportError(
            f"the export's scores differ from the learner's by {difference:.2g}, "
            f"and FP32 allows {FP32_TOLERANCE:g}. Nothing was written."
        )
    for name, gap in gaps.items():
        if not gap <= (FP32_OTHER_TOLERANCE if precision == "fp32" else math.inf):
            raise ExportError(f"the export's {name} differs from the learner's by {gap:.2g}. Nothing was written.")
    agreements = {task: _agreement(scores[task], expected[task])[samples.of(task)] for task in expected}
    task = min(agreements, key=lambda task: agreements[task].mean())
    agreement = float(agreements[task].mean())
    if precision != "fp32" and (~agreements[task]).sum() > 1 and agreement < LEAST_AGREEMENT[precision]:
        raise ExportError(
            f"in {precision}, task {task!r} gives the learner's label for only {agreement:.1%} of "
            f"{len(agreements[task])} samples, and {LEAST_AGREEMENT[precision]:.0%} is required. Nothing was written."
        )
    return Match(difference, agreement)


def latency_ms(export: Score, samples: Samples) -> float:
    """The median for one sample, from an array to scores."""
    seconds = []
    for _ in range(21):
        started = time.perf_counter()
        export(samples.values[:1])
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds)


def _agreement(scores: Floats, expected: Floats) -> NDArray[np.bool_]:
    return np.asarray(scores.argmax(1) == expected.argmax(1))
