"""A 10-class CIFAR-100 task taught as 6 + 2 + 1 + 1 classes, against teaching it at once."""

from itertools import pairwise

import numpy as np
from datasets import Split, load
from harness import heading, options, row, scratch_folder

from edgecl import Model


def learn(train: Split, test: Split, cuts: tuple[int, ...], seed: int) -> tuple[float, float]:
    """Accuracy, and the largest change in the scores of a task that was there before."""
    first = train.y.min()
    with scratch_folder() as folder:
        (model := Model(folder)).learn("other", train.first(5).xy, epochs=1)

        def others_scores() -> np.ndarray:
            return np.array([list(answer.scores.values()) for answer in model.predict(test.x[:32], tasks="other")])

        before = others_scores()
        for start, stop in pairwise(cuts):
            model.learn("task", train.classes(first + start, first + stop).xy, seed=seed)
        model = Model(folder)
        return 100 * model.evaluate("task", test.xy).accuracy, abs(others_scores() - before).max()


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--pictures", type=int, default=100, help="of each class")
    arguments = parser.parse_args()
    train, test = (load(arguments.data, "cifar100", split).classes(0, 10) for split in ("train", "test"))
    heading("Taught", "Accuracy, %", "By seed", "Change in another task")
    for name, cuts in {"at once": (0, 10), "6 + 2 + 1 + 1": (0, 6, 8, 9, 10)}.items():
        runs = [learn(train.first(arguments.pictures), test, cuts, seed) for seed in range(arguments.seeds)]
        accuracies, changes = np.array(runs).T
        row(name, f"{accuracies.mean():.1f}", " ".join(f"{value:.1f}" for value in accuracies), f"{changes.max():g}")


if __name__ == "__main__":
    main()
