"""edgecl's methods, as learners for `sequences`.

"separate" is the default method with a new model for every task, and "gpm" is STIL without its similar tasks.
"""

import argparse
import logging
from collections import Counter
from pathlib import Path

import numpy as np
import sequences
from datasets import Split
from harness import scratch_folder
from numpy.typing import NDArray

from edgecl import Model
from edgecl.learning.methods import stil

VARIANTS = {"separate": "protect", "gpm": "stil"}


class Ours:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self._arguments, self._folder = arguments, folder
        self._counts: dict[int, Counter[str]] = {}
        if arguments.method == "gpm":
            stil.SIMILAR_TASKS = 0

    def learn(self, task: int, data: Split) -> None:
        method, epochs, seed = (
            VARIANTS.get(self._arguments.method, self._arguments.method),
            self._arguments.epochs,
            self._arguments.seed,
        )
        self._counts[task] = Counter(map(str, data.y))
        borrow = self._arguments.benchmark == "femnist"  # its tasks share their classes
        options = {"backbone": "scratch", "method": method, "borrow": borrow, "epochs": epochs, "seed": seed}
        self._model(task).learn(str(task), data.xy, **options)

    def labels(self, task: int, x: NDArray) -> NDArray:
        """edgecl's scores take all classes to be equally common. Here, as for the peers, they are not."""
        answers, counts = self._model(task).predictions(x, tasks=str(task)), self._counts[task]
        return np.array(
            [int(max(one.scores, key=lambda label: one.scores[label] * max(1, counts[label]))) for one in answers]
        )

    def weights(self) -> int:
        return sum(Model(path).status().weights for path in self._folder.iterdir())

    def _model(self, task: int) -> Model:
        return Model(self._folder / str(task if self._arguments.method == "separate" else "all"), device="cpu")


if __name__ == "__main__":
    logging.disable()  # thin classes are the nature of these benchmarks
    with scratch_folder() as folder:
        sequences.run(argparse.ArgumentParser(description=__doc__), lambda arguments, _: Ours(arguments, folder))
