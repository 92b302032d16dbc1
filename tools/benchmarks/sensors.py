"""BorealTC from CSV recordings, with default settings: accuracy on its test recordings, time, and the export."""

import json
from pathlib import Path

import numpy as np
from datasets import Split, load
from harness import edgecl, heading, onnxruntime, options, row, scratch_folder


def write_recordings(split: Split, folder: Path) -> Path:
    for group in np.unique(split.groups):
        recording = split.where(split.groups == group)
        readings = recording.x.reshape(-1, 6).astype(np.float32)
        (path := folder / str(recording.y[0]) / f"{group}.csv").parent.mkdir(parents=True, exist_ok=True)
        table = np.column_stack([np.arange(len(readings)) / 100, readings])
        np.savetxt(path, table, "%.7g", ",", header="time,wx,wy,wz,ax,ay,az", comments="")
    return folder


def main() -> None:
    arguments = options(__doc__).parse_args()
    heading("Seed", "Accuracy, %", "Mean recall, %", "Seconds", "Weights", "Export against learner")
    with scratch_folder() as folder:
        train, test = (load(arguments.data, "borealtc", split) for split in ("train", "test"))
        np.savez(folder / "windows.npz", x=(windows := test.x.astype(np.float32)))
        write_recordings(train, folder / "train")
        write_recordings(test, folder / "test")
        for seed in range(arguments.seeds):
            lesson = edgecl("learn", model := folder / f"model{seed}", "terrain", folder / "train", "--seed", seed)
            result = edgecl("evaluate", model, "terrain", folder / "test").json
            edgecl("export", model, folder / "model.onnx")
            learner = [
                list(json.loads(line)["scores"].values())
                for line in edgecl("predict", model, folder / "windows.npz").lines
            ]
            session = onnxruntime.InferenceSession(folder / "model.onnx")
            (exported,) = session.run(["scores/terrain"], {"input": windows})
            figures = (f"{100 * result[key]:.1f}" for key in ("accuracy", "balanced_accuracy"))
            row(
                seed,
                *figures,
                f"{lesson.seconds:.1f}",
                f"{lesson.json['weights']:,}",
                f"{abs(exported - learner).max():.1e}",
            )


if __name__ == "__main__":
    main()
