"""Peak resident memory and time under --memory 1GiB, and accuracy against a run with ample memory."""

from pathlib import Path

import numpy as np
from datasets import Split, load
from harness import edgecl, heading, options, row, scratch_folder
from PIL import Image


def write_photos(train: Split, folder: Path) -> Path:
    for index, (picture, label) in enumerate(zip(train.x, train.y, strict=True)):
        (folder / f"{label:04}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).resize((4000, 3000), Image.BICUBIC).save(folder / f"{label:04}" / f"{index}.jpg")
    return folder


def write_sorted(train: Split, path: Path) -> Path:
    train = train.where(np.argsort(train.y, kind="stable"))
    np.savez(path, x=train.x, y=[f"{label:04}" for label in train.y])
    return path


def main() -> None:
    data = options(__doc__, seeds=False).parse_args().data
    train, test = load(data, "cifar100", "train"), load(data, "cifar100", "test")
    heading("Input", "Budget", "Seconds", "Planned, MiB", "Peak, MiB", "evaluate", "export", "Accuracy, %")
    with scratch_folder() as folder:
        twenty, two = test.classes(0, 20).write(folder / "test20"), test.classes(0, 2).write(folder / "test2")
        few = train.classes(0, 20).first(50).write(folder / "few")
        many = write_sorted(train.classes(0, 20), folder / "sorted.npz")
        cases = [
            ("1,000 pictures", few, twenty, "1GiB"),
            ("10,000 pictures, sorted by class", many, twenty, "1GiB"),
            ("10,000 pictures, sorted by class", many, twenty, "16GiB"),
            ("twenty 12-megapixel photos", write_photos(train.classes(0, 2).first(10), folder / "photos"), two, "1GiB"),
        ]
        for number, (name, pictures, test_pictures, budget) in enumerate(cases):
            lesson = edgecl(
                "learn", model := folder / f"model{number}", "task", pictures, "--memory", budget, "--device", "cpu"
            )
            evaluation = edgecl("evaluate", model, "task", test_pictures, "--device", "cpu")
            export = edgecl("export", model, folder / "model.onnx", "--device", "cpu")
            memory = lesson.json["memory"]["planned"] / 2**20, lesson.peak_mib, evaluation.peak_mib, export.peak_mib
            row(
                name,
                budget,
                f"{lesson.seconds:.1f}",
                *(f"{mib:.0f}" for mib in memory),
                f"{100 * evaluation.json['accuracy']:.1f}",
            )


if __name__ == "__main__":
    main()
