"""Export a model. The file appears only once it has given the learner's answers."""

import importlib.util
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.data.spec import InputSpec
from edgecl.errors import EdgeclError, ExportError
from edgecl.export.metadata import INPUT_NAME, Metadata, output_name
from edgecl.network.graph import Floats
from edgecl.results import Export
from edgecl.store import durable
from edgecl.store.files import TensorFiles
from edgecl.store.folder import Store
from edgecl.store.manifest import Task

TOLERANCE = 1e-4
BATCHES = (slice(0, 1), slice(1, 3), slice(3, 12))


def export(store: Store, path: Path, names: str | Iterable[str] | None, device: str) -> Export:
    durable.require_destination(path, ".onnx")
    for package in ("onnx", "onnxruntime"):
        if not importlib.util.find_spec(package):
            raise EdgeclError(f"export needs the {package} package, which is not installed.")
    with store.reading() as manifest:
        tasks = manifest.select(names)
        slices, heads = store.files.network(tasks)
        samples = _samples(store.files, tasks, manifest.input)

    from edgecl.export.graph import build
    from edgecl.network.execute import Scorer, choose_device

    expected = Scorer(manifest.input, slices, heads, choose_device(device))(samples)
    metadata = Metadata(
        model_version=manifest.version,
        input=manifest.input,
        preprocessing=manifest.input.rule,
        classes={task.name: task.classes for task in tasks},
    )
    content = build(metadata, slices, heads).SerializeToString()
    del slices
    difference = _largest_difference(content, samples, expected)
    if not difference <= TOLERANCE:
        raise ExportError(
            f"the export's scores differ from the learner's by {difference:.2g}, over the {TOLERANCE:g} allowed. "
            f"{path} was not written."
        )
    durable.write(path, content)
    durable.sync_folder(path.parent)
    return Export(
        path=str(path),
        version=manifest.version,
        tasks=tuple(heads),
        bytes=len(content),
        samples=len(samples),
        difference=difference,
    )


def _samples(files: TensorFiles, tasks: Sequence[Task], spec: InputSpec) -> NDArray[Any]:
    """Kept samples of the newest tasks, or noise where the model keeps none."""
    count, rng = BATCHES[-1].stop, np.random.default_rng(0)
    sources = [task.kept[0] for task in tasks if task.kept][-count:]
    if not sources:
        return (spec.mean + spec.std * rng.uniform(-1, 1, (count, *spec.shape))).astype(spec.dtype)
    share = -(-count // len(sources))
    return np.concatenate([rng.choice(files.kept(file_id).values, share) for file_id in sources])[:count]


def _largest_difference(content: bytes, samples: NDArray[Any], expected: Mapping[str, Floats]) -> float:
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    gaps = []
    for rows in BATCHES:
        outputs = session.run([output_name(task) for task in expected], {INPUT_NAME: samples[rows]})
        gaps += [abs(got - want[rows]).max() for got, want in zip(outputs, expected.values(), strict=True)]
    return float(np.max(gaps))
