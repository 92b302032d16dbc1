"""Fifty CIFAR-100 tasks: what one more lesson costs after the first and after 49, forgetting, and the export."""

import os
import shutil
from pathlib import Path

import numpy as np
from datasets import Split, load
from harness import edgecl, heading, onnxruntime, options, row, scratch_folder
from PIL import Image

from edgecl import Model

TASKS, CLASSES, PICTURES, REPEATS = 50, 5, 100, 9


def scores(model: Model, photos: Path, task: str | None = None) -> dict[str, np.ndarray]:
    by_task: dict[str, list[list[float]]] = {}
    for answer in model.predict(photos, tasks=task):
        by_task.setdefault(answer.task, []).append(list(answer.scores.values()))
    return {task: np.array(rows) for task, rows in by_task.items()}


def task(train: Split, index: int) -> Split:
    """Classes come round again after twenty tasks, with other pictures."""
    lap, first = divmod(CLASSES * index, 100)
    classes = train.classes(first, first + CLASSES)
    return classes.where(classes.rank // PICTURES == lap)


def one_more(model: Path, pictures: Path) -> tuple[float, float]:
    """Seconds and peak memory of a whole command, on a copy of the model."""
    with scratch_folder() as folder:
        copy = shutil.copytree(model, folder / "model")
        os.sync()  # or the lesson's commit would wait for the copy to reach the disk
        lesson = edgecl("learn", copy, "one more", pictures, "--memory", "1GiB", "--device", "cpu")
    return lesson.seconds, lesson.peak_mib


def main() -> None:
    parser = options(__doc__, seeds=False)
    parser.add_argument("--backbone", default="resnet18")
    arguments = parser.parse_args()
    train, test = (load(arguments.data, "cifar100", split) for split in ("train", "test"))
    with scratch_folder() as folder:
        model, photos, at_first = folder / "model", folder / "photos", {}
        photos.mkdir()
        raw = [Image.fromarray(picture).resize((200, 120), Image.BICUBIC) for picture in test.x[:20]]
        for number, picture in enumerate(raw):
            picture.save(photos / f"{number}.png")

        for index in range(TASKS - 1):
            (learner := Model(model, device="cpu")).learn(
                f"task{index}", task(train, index).xy, backbone=arguments.backbone
            )
            at_first |= scores(learner, photos, f"task{index}")
            if index == 0:
                young = shutil.copytree(model, folder / "young")

        pictures = task(train, TASKS - 1).write(folder / "pictures")
        early, late = np.median([[one_more(path, pictures) for path in (young, model)] for _ in range(REPEATS)], axis=0)
        heading("The same lesson", "Seconds", "Peak, MiB")
        row("as task 2", f"{early[0]:.2f}", f"{early[1]:.0f}")
        row(f"as task {TASKS}", f"{late[0]:.2f}", f"{late[1]:.0f}")
        row("ratio", *(f"{ratio:.2f}" for ratio in late / early))

        at_last = scores(Model(model, device="cpu"), photos)
        export = edgecl("export", model, folder / "model.onnx")
        session = onnxruntime.InferenceSession(folder / "model.onnx")
        batch = np.stack([picture.resize(session.get_inputs()[0].shape[2:0:-1], Image.BILINEAR) for picture in raw])
        exported = session.run([f"scores/{task}" for task in at_last], {"input": batch})
    change = max(abs(at_last[task] - at_first[task]).max() for task in at_last)
    print(f"\nLargest change in an earlier task's score: {change:g}")
    print(f"ONNX Runtime against the learner: {abs(np.array(exported) - list(at_last.values())).max():.1e}")
    print(f"Export of all tasks: {export.seconds:.1f} s, peak {export.peak_mib:.0f} MiB")


if __name__ == "__main__":
    main()
