"""Twenty CIFAR-100 tasks under 1 GiB, each in a new process: forgetting, time, memory, and the export."""

import json
from pathlib import Path

import numpy as np
from datasets import load
from harness import edgecl, heading, onnxruntime, options, row, scratch_folder
from PIL import Image

TASKS, CLASSES = 20, 5


def scores(model: Path, photos: Path, *options: str) -> dict[str, np.ndarray]:
    by_task: dict[str, list[list[float]]] = {}
    for answer in map(json.loads, edgecl("predict", model, photos, *options).lines):
        by_task.setdefault(answer["task"], []).append(list(answer["scores"].values()))
    return {task: np.array(rows) for task, rows in by_task.items()}


def main() -> None:
    data = options(__doc__, seeds=False).parse_args().data
    train, test = load(data, "cifar100", "train").first(100), load(data, "cifar100", "test")
    with scratch_folder() as folder:
        model, photos, at_first = folder / "model", folder / "photos", {}
        photos.mkdir()
        raw = [Image.fromarray(picture).resize((200, 120), Image.BICUBIC) for picture in test.x[:50]]
        for number, picture in enumerate(raw):
            picture.save(photos / f"{number}.png")

        heading("Task", "Seconds", "Peak, MiB", "Weights")
        for index in range(TASKS):
            pictures = train.classes(CLASSES * index, CLASSES * (index + 1)).write(
                folder / (task := f"task{index + 1}")
            )
            lesson = edgecl("learn", model, task, pictures, "--memory", "1GiB", "--device", "cpu")
            row(index + 1, f"{lesson.seconds:.1f}", f"{lesson.peak_mib:.0f}", f"{lesson.json['weights']:,}")
            at_first |= scores(model, photos, "--task", task)

        at_last = scores(model, photos)
        export = edgecl("export", model, folder / "model.onnx")
        batch = np.stack([picture.resize((96, 96), Image.BILINEAR) for picture in raw])
        exported = onnxruntime.InferenceSession(folder / "model.onnx").run(
            [f"scores/{task}" for task in at_last], {"input": batch}
        )
    change = max(abs(at_last[task] - at_first[task]).max() for task in at_last)
    print(f"\nLargest change in an earlier task's score: {change:g}")
    print(f"ONNX Runtime against the learner: {abs(np.array(exported) - list(at_last.values())).max():.1e}")
    print(f"Export of all tasks: {export.seconds:.1f} s, peak {export.peak_mib:.0f} MiB")


if __name__ == "__main__":
    main()
