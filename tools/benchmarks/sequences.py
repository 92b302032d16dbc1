"""The continual-learning benchmarks, and the one protocol that every method goes through."""

import argparse
import json
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from datasets import Split, load
from numpy.typing import NDArray

BENCHMARKS = ("cifar20", "cifar10", "omniglot", "femnist")
WRITERS = 35
CHECKPOINTS = 4  # times that every task so far is scored; scoring after each task would cost more than learning


class Task(NamedTuple):
    train: Split
    test: Split


class Learner(Protocol):
    def learn(self, task: int, data: Split) -> None: ...
    def labels(self, task: int, x: NDArray) -> NDArray: ...
    def weights(self) -> int: ...


def tasks(data: Path, benchmark: str, *, validation: bool) -> list[Task]:
    """With `validation`, no test row of the benchmark is touched."""
    name = "cifar100" if benchmark.startswith("cifar") else benchmark
    train, test = load(data, name, "train"), load(data, name, "test")
    if name == "femnist":
        first = WRITERS if validation else 0
        groups = range(first, first + WRITERS)
    else:
        if name == "cifar100":
            size = 100 // int(benchmark.removeprefix("cifar"))
            train, test = (split._replace(groups=split.y // size) for split in (train, test))
        if validation:
            is_training = train.rank < 0.8 * np.bincount(train.y)[train.y]
            train, test = train.where(is_training), train.where(~is_training)
        groups = range(train.groups.max() + 1)
    return [Task(train.where(train.groups == group), test.where(test.groups == group)) for group in groups]


def measure(learner: Learner, sequence: list[Task]) -> dict[str, object]:
    """`accuracy[t][i]` is task i's after learning task t, or None where it was not scored."""
    checkpoints = {round(len(sequence) * (index + 1) / CHECKPOINTS) - 1 for index in range(CHECKPOINTS)}
    accuracy, seconds = [], []
    for now, task in enumerate(sequence):
        started = time.process_time()
        learner.learn(now, task.train)
        seconds.append(time.process_time() - started)
        accuracy.append(
            [
                float((learner.labels(then, test.x) == test.y).mean()) if then == now or now in checkpoints else None
                for then, (_, test) in enumerate(sequence[: now + 1])
            ]
        )
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"accuracy": accuracy, "seconds": seconds, "weights": learner.weights(), "peak_mib": peak_mib}


def run(parser: argparse.ArgumentParser, learner: Callable[[argparse.Namespace, list[Task]], Learner]) -> None:
    """One method on one benchmark, in a process of its own. Prints the measurements as JSON."""
    parser.add_argument("data", type=Path)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("method")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--tasks", type=int)
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    sequence = tasks(arguments.data, arguments.benchmark, validation=arguments.validation)
    print(json.dumps(measure(learner(arguments, sequence), sequence[: arguments.tasks])))
