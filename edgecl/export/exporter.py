"""Export a model. The file appears only once it has given the learner's answers."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import msgspec
import numpy as np

from edgecl.data.rows import batched
from edgecl.data.spec import InputSpec
from edgecl.errors import InputError
from edgecl.export import check, samples
from edgecl.export.engine import build_engine
from edgecl.network import contest
from edgecl.network.graph import Floats
from edgecl.packages import require
from edgecl.report import Report
from edgecl.results import Export
from edgecl.runtime import gpu, sidecar
from edgecl.runtime.engine import Engine
from edgecl.runtime.metadata import Metadata, Precision
from edgecl.runtime.predictor import ENGINE, ONNX
from edgecl.runtime.session import Session
from edgecl.store import durable
from edgecl.store.folder import Store
from edgecl.store.manifest import Manifest, Task

CALIBRATION_BATCH = 4  # every activation of a batch is held at once


def export(
    store: Store,
    path: Path,
    names: str | Iterable[str] | None,
    precision: Precision,
    calibrate: Any,
    device: str,
    report: Report,
) -> Export:
    _require_possible(path, precision)
    with store.reading() as manifest:
        tasks = manifest.select(names)
        chosen = _choose_samples(store, tasks, manifest.input, precision, calibrate, report)
        if precision == "int8" and chosen.distinct < samples.FEWEST_SAMPLES:
            report.warn(
                f"INT8 is calibrated and checked on only {chosen.distinct} sample(s); --calibrate DATA gives it more"
            )
        metadata, content, expected = _graph_and_scores(store, manifest, tasks, precision, chosen, device)

    if is_engine := path.suffix.lower() == ENGINE:
        content = build_engine(content, path.parent)
    backend = Engine(content, metadata) if is_engine else Session(content, device)
    match = check.require_match(backend, expected, chosen, metadata)
    if is_engine:
        recipe = sidecar.Recipe(
            model=sidecar.relative(store.root, path),
            tasks=tuple(metadata.classes) if names else None,
            calibrate=sidecar.relative(calibrate, path) if isinstance(calibrate, str | os.PathLike) else None,
        )
        described = msgspec.json.encode(sidecar.describe(content, metadata, recipe, manifest))
        durable.write_together({path: content, sidecar.path_for(path): msgspec.json.format(described)})
    else:
        durable.write(path, content)
    durable.sync_folder(path.parent)
    return Export(
        path=str(path),
        version=manifest.version,
        tasks=tuple(metadata.classes),
        precision=precision,
        bytes=len(content),
        samples=chosen.distinct,
        difference=match.difference,
        agreement=match.agreement,
        latency_ms=check.latency_ms(backend, chosen),
        device=backend.device,
    )


def _require_possible(path: Path, precision: str) -> None:
    """Fail before the work, not after it."""
    durable.require_destination(path, ONNX, ENGINE)
    if precision not in get_args(Precision):
        raise InputError(f"precision must be fp32, fp16 or int8, not {precision!r}.")
    require("onnx")
    if path.suffix.lower() == ENGINE:
        require("tensorrt")
        gpu.name()
    else:
        require("onnxruntime")


def _choose_samples(
    store: Store, tasks: Sequence[Task], spec: InputSpec, precision: Precision, data: Any, report: Report
) -> samples.Samples:
    if data is not None:
        return samples.given(data, spec, report)
    if kept := samples.kept(store.files, tasks, spec):
        return kept
    if precision != "fp32":
        raise InputError(
            f"{precision} has to be checked on real samples, and not every task keeps some; pass --calibrate DATA."
        )
    report.warn("not every task keeps samples, so the export is checked on noise; --calibrate DATA gives it real ones")
    return samples.noise(spec)


def _graph_and_scores(
    store: Store,
    manifest: Manifest,
    tasks: Sequence[Task],
    precision: Precision,
    chosen: samples.Samples,
    device_name: str,
) -> tuple[Metadata, bytes, Mapping[str, Floats]]:
    """The ONNX graph, and the learner's outputs on the samples. Only this part needs torch."""
    from edgecl.export import calibrate, graph
    from edgecl.network.execute import Scorer, choose_device

    (slices, heads), device, calibration = store.files.network(tasks), choose_device(device_name), None
    rivals = contest.rivals(heads, manifest.blueprint.backbone_taps)
    expected = check.in_batches(Scorer.of(manifest.input, slices, heads, device, rivals), chosen.values)
    if precision == "int8":
        batches = (chosen.values[rows] for rows in batched(np.arange(len(chosen.values)), CALIBRATION_BATCH))
        calibration = calibrate.measure(manifest.input, slices, batches, device)
    metadata = Metadata.of(manifest, tasks, heads, rivals, precision)
    return metadata, b"".join(graph.build(metadata, slices, heads, rivals, calibration)), expected
