"""Predictions and evaluations, from anything that scores batches of samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.data import reader
from edgecl.data.source import Data, Sample, Source
from edgecl.data.spec import InputSpec, batch_size
from edgecl.errors import InputError
from edgecl.network.graph import Floats
from edgecl.report import Progress, Report, listing
from edgecl.results import Evaluation, Prediction


@dataclass(frozen=True)
class Answerer:
    spec: InputSpec
    classes: Mapping[str, Sequence[str]]
    score: Callable[[NDArray[Any]], Mapping[str, Floats]]
    """Samples -> for each task, probabilities (samples, classes)."""
    device: str

    def scored(self, source: Source, report: Report) -> Iterator[tuple[Sample, dict[str, Floats]]]:
        samples = reader.read(source, self.spec, report)
        while batch := list(islice(samples, batch_size(self.spec))):
            scores = self.score(np.stack([sample.values for sample in batch]))
            yield from ((sample, self._row(scores, row, sample.name)) for row, sample in enumerate(batch))

    def predictions(self, name: str, scores: Mapping[str, Floats]) -> Iterator[Prediction]:
        for task, classes in self.classes.items():
            yield Prediction(
                input=name,
                task=task,
                label=classes[int(scores[task].argmax())],
                scores=dict(zip(classes, scores[task].tolist(), strict=True)),
                device=self.device,
            )

    def answer(self, name: str, values: NDArray[Any]) -> Iterator[Prediction]:
        """For one sample that is in the model's shape already."""
        return self.predictions(name, self._row(self.score(values[None]), 0, name))

    def _row(self, scores: Mapping[str, Floats], row: int, name: str) -> dict[str, Floats]:
        answers = {task: scores[task][row] for task in self.classes}
        if not all(np.isfinite(probabilities).all() for probabilities in answers.values()):
            raise InputError(f"{name} holds values too large to compute with; check its units.")
        return answers


class Answering(ABC):
    """`predict` and `evaluate`, for whatever can supply an Answerer."""

    progress: Progress | None

    @abstractmethod
    def answerer(self, tasks: str | Iterable[str] | None) -> Answerer: ...

    def predict(self, *inputs: Any, tasks: str | Iterable[str] | None = None) -> list[Prediction]:
        """One answer for each input and task. An input is a file, a folder, an array or a batch of arrays."""
        return list(self.predictions(*inputs, tasks=tasks))

    def predictions(self, *inputs: Any, tasks: str | Iterable[str] | None = None) -> Iterator[Prediction]:
        """Like `predict`, but as they come, for more inputs than memory holds."""
        answerer = self.answerer(tasks)
        for sample, scores in answerer.scored(reader.open_unlabelled(inputs, answerer.spec), Report(self.progress)):
            yield from answerer.predictions(sample.name, scores)

    def evaluate(self, task: str, data: Data) -> Evaluation:
        """Score a task on labelled data, given in any form that `learn` takes."""
        answerer, report = self.answerer(task), Report(self.progress)
        ((task, classes),) = answerer.classes.items()
        index = {name: number for number, name in enumerate(classes)}

        def outcomes() -> Iterator[tuple[int, int]]:
            for sample, scores in answerer.scored(reader.open_labelled(data, answerer.spec, report), report):
                if sample.label not in index:
                    raise InputError(f"task {task!r} has no class {sample.label!r}; it has {listing(classes, 20)}.")
                yield index[sample.label], int(scores[task].argmax())

        return replace(Evaluation.of(classes, outcomes()), skipped=tuple(report.skipped), device=answerer.device)
