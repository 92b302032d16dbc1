"""The public data sets that the benchmarks use, read from one folder. docs/benchmarks.md describes it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image


class Split(NamedTuple):
    x: NDArray
    y: NDArray
    groups: NDArray
    """The alphabet, writer or recording of each row."""

    def where(self, rows: NDArray) -> "Split":
        return Split(self.x[rows], self.y[rows], self.groups[rows])

    @property
    def rank(self) -> NDArray:
        """How many earlier rows have each row's class."""
        order = np.argsort(self.y, kind="stable")
        return (np.arange(len(order)) - np.searchsorted(self.y[order], self.y[order]))[np.argsort(order)]

    def first(self, count: int) -> "Split":
        """The first `count` rows of each class."""
        return self.where(self.rank < count)

    def shuffled(self, rng: np.random.Generator) -> "Split":
        return self.where(rng.permutation(len(self.y)))

    def classes(self, start: int, stop: int) -> "Split":
        return self.where((start <= self.y) & (self.y < stop))

    @property
    def xy(self) -> tuple[NDArray, NDArray]:
        return self.x, self.y

    def write(self, folder: Path) -> Path:
        """As PNG files in class folders."""
        for index, (picture, label) in enumerate(zip(self.x, self.y, strict=True)):
            (folder / f"{label:04}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture.squeeze()).save(folder / f"{label:04}" / f"{index}.png", compress_level=1)
        return folder


def load(data: Path, name: str, split: str) -> Split:
    """`name` is a folder of mosaics, or the stem of an .npz file."""
    if (data / name).is_dir():
        arrays = np.load(data / name / "labels.npz")
        mosaics = [np.asarray(Image.open(path)) for path in sorted((data / name).glob(f"{split}*"))]
        side = mosaics[0].shape[1] // 10
        x = np.concatenate([column for mosaic in mosaics for column in np.hsplit(mosaic, 10)]).reshape(
            -1, side, side, 3
        )
    else:
        arrays = np.load(data / f"{name}.npz")
        x = arrays[f"x_{split}"]
    return Split(x, arrays[f"y_{split}"], arrays.get(f"group_{split}", np.zeros(len(x), int)))


def picture_tasks(data: Path) -> dict[str, tuple[Split, Split]]:
    """Training and test rows of five tasks with about 1,000 training pictures each."""
    neu, eth, cifar, omniglot = (
        [load(data, name, split) for split in ("train", "test")]
        for name in ("neu_surface", "eth80", "cifar100", "omniglot")
    )
    largest_alphabet = np.bincount(omniglot[0].groups).argmax()
    return {
        "neu": (neu[0].first(167), neu[1]),
        "eth80": (eth[0].classes(0, 32), eth[1].classes(0, 32)),
        "cifar100": (cifar[0].classes(0, 10).first(100), cifar[1].classes(0, 10)),
        "alphabet": (
            omniglot[0].where(omniglot[0].groups == largest_alphabet),
            omniglot[1].where(omniglot[1].groups == largest_alphabet),
        ),
        "hard": (omniglot[0].classes(0, 200).first(5), omniglot[1].classes(0, 200)),
    }
