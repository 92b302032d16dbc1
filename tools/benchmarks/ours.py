"""edgecl's methods, as learners for `sequences`.

"separate" is the default method with a new model for every task, and "gpm" is STIL without its similar tasks.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import sequences
from datasets import Split
from harness import scratch_folder
from numpy.typing import NDArray

from edgecl import Model
from edgecl.learning.methods import stil

METHODS = {"protect": "protect", "separate": "protect", "gescl": "gescl", "secl": "secl", "stil": "stil", "gpm": "stil"}


class Ours:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self._arguments, self._folder = arguments, folder
        if arguments.method == "gpm":
            stil.SIMILAR_TASKS = 0

    def learn(self, task: int, data: Split) -> None:
        method, epochs, seed = METHODS[self._arguments.method], self._arguments.epochs, self._arguments.seed
        self._model(task).learn(str(task), data.xy, backbone="scratch", method=method, epochs=epochs, seed=seed)

    def labels(self, task: int, x: NDArray) -> NDArray:
        return np.array([int(answer.label) for answer in self._model(task).predictions(x, tasks=str(task))])

    def weights(self) -> int:
        return sum(Model(path).status().weights for path in self._folder.iterdir())

    def _model(self, task: int) -> Model:
        return Model(self._folder / str(task if self._arguments.method == "separate" else "all"), device="cpu")


if __name__ == "__main__":
    logging.disable()  # thin classes are the nature of these benchmarks
    with scratch_folder() as folder:
        sequences.run(argparse.ArgumentParser(description=__doc__), lambda arguments, _: Ours(arguments, folder))
