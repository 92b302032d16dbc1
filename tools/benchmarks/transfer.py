"""Tasks with few examples, alone and after others. And STIL's test for similar tasks."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from unittest import mock

import numpy as np
import sequences
from datasets import load
from harness import heading, options, row, scratch_folder
from sequences import Task

from edgecl import Model
from edgecl.learning.methods import similarity

FEW = {"terrains": 10, "cifar20": 20, "omniglot": 3}  # samples of each class
EARLIER, LATER = 3, 10  # picture tasks

Outcome = tuple[float, float, bool]
"""Mean recall alone and after the earlier tasks, and whether it built on one of them."""


def alone_and_after(taught: Model, task: Task, count: int, seed: int, **options: object) -> Outcome:
    few = task.train.shuffled(np.random.default_rng(seed)).first(count)
    with scratch_folder() as folder:
        models = Model(folder / "alone"), taught
        lessons = [model.learn("few", few.xy, seed=seed, replace=True, **options) for model in models]
        alone, after = (100 * model.evaluate("few", task.test.xy).balanced_accuracy for model in models)
    return alone, after, lessons[1].started_from is not None


def terrains(data: Path, seed: int) -> Iterator[Outcome]:
    """Each of the ten pairs of terrains follows a task on the other three."""
    splits = (load(data, "borealtc", split) for split in ("train", "test"))
    train, test = (split._replace(x=split.x.astype(np.float32)) for split in splits)
    for pair in combinations(range(5), 2):
        with scratch_folder() as folder:
            taught = Model(folder / "taught")
            taught.learn("first", train.where(~np.isin(train.y, pair)).xy, epochs=5, seed=seed)
            task = Task(*(split.where(np.isin(split.y, pair)) for split in (train, test)))
            yield alone_and_after(taught, task, FEW["terrains"], seed, epochs=100)


def pictures(data: Path, benchmark: str, seed: int) -> Iterator[Outcome]:
    """The benchmark's first tasks are taught in full, and each of the next follows only those."""
    tasks = sequences.tasks(data, benchmark, validation=False)
    with scratch_folder() as folder:
        taught = Model(folder / "taught")
        for number, task in enumerate(tasks[:EARLIER]):
            taught.learn(str(number), task.train.xy, backbone="scratch", seed=seed)
        for task in tasks[EARLIER : EARLIER + LATER]:
            yield alone_and_after(taught, task, FEW[benchmark], seed, backbone="scratch")


def few_examples(data: Path, seeds: int) -> None:
    heading("Tasks", "Samples a class", "Alone, %", "After others", "Gain", "Lessons that built on another")
    for name, count in FEW.items():
        runs = [terrains(data, seed) if name == "terrains" else pictures(data, name, seed) for seed in range(seeds)]
        alone, after, is_built_on = np.array([list(run) for run in runs]).T
        gains = (after - alone).mean(1)
        gain = f"{gains.mean():+.1f} ± {gains.std(ddof=1) / len(gains) ** 0.5:.1f}"
        row(name, count, f"{alone.mean():.1f}", f"{after.mean():.1f}", gain, f"{is_built_on.sum():.0f} of {alone.size}")


def detector(data: Path) -> None:
    """After three writers: which later tasks does STIL take to be like any of them?"""
    writers, cifar, alphabets = (
        sequences.tasks(data, name, validation=True) for name in ("femnist", "cifar20", "omniglot")
    )
    later = {"other writers": writers[3:11], "Omniglot alphabets": alphabets[:8], "CIFAR-100 tasks": cifar[:8]}
    heading("New tasks", "Found similar")
    with scratch_folder() as folder:
        model = Model(folder / "model")
        for number, task in enumerate(writers[:3]):
            model.learn(str(number), task.train.xy, backbone="scratch", method="stil", epochs=20, borrow=True)
        for name, tasks in later.items():
            found, real = [], similarity.similar_tasks

            def only_detect(*arguments, found=found, real=real):
                found.append(bool(real(*arguments)))
                raise InterruptedError

            with mock.patch.object(similarity, "similar_tasks", only_detect):
                for task in tasks:
                    with suppress(InterruptedError):
                        model.learn("new", task.train.first(20).xy)
            row(name, f"{sum(found)} of {len(found)}")


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("part", choices=("few", "detector"))
    arguments = parser.parse_args()
    logging.disable()
    if arguments.part == "detector":
        detector(arguments.data)
    else:
        few_examples(arguments.data, arguments.seeds)


if __name__ == "__main__":
    main()
