"""Fill a data folder with the continual-learning benchmarks, from their usual sources, if it lacks them."""

import io
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

TRAINING_DRAWERS = 15
WRITERS, FEWEST_PICTURES, MOST_PICTURES = 70, 90, 190


def ensure(data: Path, benchmark: str) -> None:
    name = "cifar100" if benchmark.startswith("cifar") else benchmark
    if not ((data / name).is_dir() or (data / f"{name}.npz").exists()):
        x, y, groups, is_training = {"cifar100": _cifar100, "omniglot": _omniglot, "femnist": _femnist}[name](
            data / "downloads"
        )
        arrays = {"x": x, "y": y, "group": groups}
        splits = {"train": is_training, "test": ~is_training}
        np.savez(
            data / f"{name}.npz",
            **{f"{key}_{split}": array[rows] for key, array in arrays.items() for split, rows in splits.items()},
        )


def _cifar100(cache: Path) -> tuple[NDArray, ...]:
    from torchvision import datasets

    train, test = (datasets.CIFAR100(cache, train=is_training, download=True) for is_training in (True, False))
    y = np.array([*train.targets, *test.targets])
    return np.concatenate([train.data, test.data]), y, np.zeros_like(y), np.arange(len(y)) < len(train.targets)


def _omniglot(cache: Path) -> tuple[NDArray, ...]:
    """Files are ALPHABET/CHARACTER/NUMBER_DRAWER.png."""
    from torchvision import datasets

    folders = [Path(datasets.Omniglot(cache, background=part, download=True).target_folder) for part in (True, False)]
    paths = [path for folder in folders for path in sorted(folder.glob("*/*/*.png"))]
    characters, alphabets = ([str(path.parents[up]) for path in paths] for up in (0, 1))
    is_training = np.array([int(path.stem[-2:]) <= TRAINING_DRAWERS for path in paths])
    return _ink(paths), _numbered(characters), _numbered(alphabets), is_training


def _femnist(cache: Path) -> tuple[NDArray, ...]:
    """Writers with about as many pictures as those that the published figures here are from, but other ones."""
    from huggingface_hub import snapshot_download
    from pyarrow import parquet

    folder = snapshot_download("flwrlabs/femnist", repo_type="dataset", allow_patterns="*.parquet", cache_dir=cache)
    table = parquet.read_table(sorted(map(str, Path(folder).rglob("*.parquet"))))
    writers = table["writer_id"].to_pylist()
    chosen = sorted(writer for writer, count in Counter(writers).items() if FEWEST_PICTURES <= count <= MOST_PICTURES)
    rows = table.take(np.flatnonzero(np.isin(writers, chosen[:WRITERS]))).to_pydict()
    x = _ink([io.BytesIO(picture["bytes"]) for picture in rows["image"]])
    return x, np.array(rows["character"]), _numbered(rows["writer_id"]), np.random.default_rng(0).random(len(x)) < 0.9


def _ink(files: list) -> NDArray:
    """28x28, bright on dark."""
    small = (Image.open(file).convert("L").resize((28, 28), Image.Resampling.BOX) for file in files)
    return 255 - np.stack([np.asarray(picture) for picture in small])[..., None]


def _numbered(names: list[str]) -> NDArray:
    return np.unique(names, return_inverse=True)[1]
