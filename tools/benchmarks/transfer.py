"""A terrain task with few examples, alone and after a task on other terrains. And STIL's test for similar tasks."""

import logging
from contextlib import suppress
from itertools import combinations
from unittest import mock

import numpy as np
import sequences
from datasets import Split, load
from harness import heading, options, row, scratch_folder

from edgecl import Model
from edgecl.learning.methods import similarity

FEW = 10  # windows of each terrain


def few_of(train: Split, classes: tuple[int, ...], seed: int) -> Split:
    rng = np.random.default_rng(seed)
    return train.where(
        np.concatenate([rng.choice(np.flatnonzero(train.y == label), FEW, replace=False) for label in classes])
    )


def terrains(train: Split, test: Split, seeds: int, epochs: int) -> None:
    """Each of the ten pairs of terrains follows a task on the other three."""
    results = []
    for pair in combinations(range(5), 2):
        with scratch_folder() as folder:
            later, tested = Model(folder / "later"), test.where(np.isin(test.y, pair)).xy
            later.learn("first", train.where(~np.isin(train.y, pair)).xy, epochs=epochs)
            for seed in range(seeds):
                few, alone = few_of(train, pair, seed).xy, Model(folder / f"alone {seed}")
                lessons = [model.learn("few", few, seed=seed, replace=True, epochs=100) for model in (alone, later)]
                recalls = [100 * model.evaluate("few", tested).balanced_accuracy for model in (alone, later)]
                results.append([*recalls, lessons[1].started_from is not None])
    alone, later, is_built_on = np.array(results).T
    gains = (later - alone).reshape(-1, seeds).mean(1)
    heading("Alone, %", "After other terrains", "Gain", "Lessons that built on the first task")
    error = gains.std(ddof=1) / len(gains) ** 0.5
    row(
        f"{alone.mean():.1f}",
        f"{later.mean():.1f}",
        f"{gains.mean():+.1f} ± {error:.1f}",
        f"{is_built_on.sum():.0f} of {len(alone)}",
    )


def detector(data) -> None:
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
    parser.add_argument("part", choices=("terrains", "detector"))
    arguments = parser.parse_args()
    logging.disable()
    if arguments.part == "detector":
        detector(arguments.data)
    else:
        train, test = (load(arguments.data, "borealtc", split) for split in ("train", "test"))
        terrains(*(split._replace(x=split.x.astype(np.float32)) for split in (train, test)), arguments.seeds, epochs=5)


if __name__ == "__main__":
    main()
