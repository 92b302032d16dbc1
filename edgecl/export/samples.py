"""The samples that an export is calibrated and checked on."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.data import reader
from edgecl.data.spec import InputSpec
from edgecl.report import Report
from edgecl.store.files import TensorFiles
from edgecl.store.manifest import Task

MOST_SAMPLES, MOST_BYTES = 240, 32 << 20
FEWEST_SAMPLES = 12  # a batch of each size that is checked


@dataclass(frozen=True)
class Samples:
    values: NDArray[Any]
    tasks: NDArray[np.str_]
    """The task that each sample belongs to, or "" where that is not known."""
    distinct: int
    """Too few are repeated, to fill the batches of the check."""

    def of(self, task: str) -> NDArray[np.bool_]:
        """A task's answers about another task's samples are guesses, and not worth comparing."""
        return np.asarray(np.isin(self.tasks, [task, ""]))


def kept(files: TensorFiles, tasks: Sequence[Task], spec: InputSpec) -> Samples | None:
    """An equal share of each task's kept samples, or None if some task keeps none."""
    if not all(task.kept for task in tasks):
        return None

    def values(task: Task) -> Iterator[NDArray[Any]]:
        return (sample.copy() for file_id in task.kept for sample in files.kept(file_id).values)

    share = max(1, _most(spec) // len(tasks))
    return _stacked([(sample, task.name) for task in tasks for sample in _draw(values(task), share)])


def given(data: Any, spec: InputSpec, report: Report) -> Samples:
    """Drawn from anything that `predict` takes. Labels are not needed."""
    samples = reader.read(reader.open_unlabelled([data], spec), spec, report)
    return _stacked([(values, "") for values in _draw((sample.values for sample in samples), _most(spec))])


def noise(spec: InputSpec) -> Samples:
    values = spec.mean + spec.std * np.random.default_rng(0).uniform(-1, 1, (FEWEST_SAMPLES, *spec.shape))
    return _stacked([(sample, "") for sample in values.astype(spec.dtype)])


def _most(spec: InputSpec) -> int:
    return min(MOST_SAMPLES, MOST_BYTES // np.empty(spec.shape, spec.dtype).nbytes)


def _draw(values: Iterable[NDArray[Any]], count: int) -> list[NDArray[Any]]:
    """A uniform draw that holds no more than `count` at a time (reservoir sampling)."""
    rng, drawn = random.Random(0), []
    for seen, sample in enumerate(values):
        if seen < count:
            drawn.append(sample)
        elif (place := rng.randrange(seen + 1)) < count:
            drawn[place] = sample
    return drawn


def _stacked(samples: list[tuple[NDArray[Any], str]]) -> Samples:
    values, tasks = zip(*samples * -(-FEWEST_SAMPLES // len(samples)), strict=True)
    return Samples(np.stack(values), np.array(tasks), len(samples))
