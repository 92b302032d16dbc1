"""`edgecl learn` against fine-tuning the same ResNet-18: whole commands, default settings, paired seeds."""

import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from datasets import picture_tasks
from harness import edgecl, heading, options, python, row, scratch_folder

from edgecl.network import pretrained


def race(folder: Path, seed: int) -> tuple[float, float, float, float]:
    started = time.time()
    baseline = python(Path(__file__).with_name("fine_tune.py"), folder, "--seed", seed).json
    lesson = edgecl("learn", model := folder / f"model{seed}", "task", folder / "train", "--seed", seed)
    accuracy = edgecl("evaluate", model, "task", folder / "test").json["accuracy"]
    return baseline["accuracy"], accuracy, baseline["trained_at"] - started, lesson.seconds


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--only", nargs="+", metavar="TASK")
    arguments, speedups = parser.parse_args(), []
    pretrained.download()
    heading(
        "Task", "Pictures", "Classes", "Fine-tune, %", "edgecl, %", "By seed", "Fine-tune, s", "edgecl, s", "Faster"
    )
    for name, (train, test) in picture_tasks(arguments.data).items():
        if name not in (arguments.only or [name]):
            continue
        with scratch_folder() as folder:
            train.write(folder / "train")
            test.write(folder / "test")
            results = np.array([race(folder, seed) for seed in range(arguments.seeds)])
        theirs, ours, their_seconds, our_seconds = results.mean(0)
        speedups.append(their_seconds / our_seconds)
        gaps = " ".join(f"{100 * gap:+.1f}" for gap in results[:, 1] - results[:, 0])
        figures = f"{100 * theirs:.1f}", f"{100 * ours:.1f}", gaps, f"{their_seconds:.1f}", f"{our_seconds:.1f}"
        row(name, len(train.y), len(set(train.y)), *figures, f"{speedups[-1]:.1f}x")
    print(f"\nGeometric mean: {geometric_mean(speedups):.1f}x")


if __name__ == "__main__":
    main()
