"""A whole `learn`: open or found the model, teach the data a spool-full at a time, check, and commit once."""

import time
from contextlib import closing

import msgspec
import numpy as np
import torch

from edgecl.data import ranges, reader
from edgecl.data.rows import batched
from edgecl.data.source import Data, Source
from edgecl.data.spec import InputSpec, Signals, batch_size
from edgecl.learning import footprint, founding, gate, machine
from edgecl.learning.intake import Intake
from edgecl.learning.lesson import Taught, Teacher
from edgecl.learning.options import Options
from edgecl.learning.plan import Plan
from edgecl.network.execute import Protected, choose_device
from edgecl.report import Report, listing
from edgecl.results import Lesson
from edgecl.store.folder import Store
from edgecl.store.manifest import Manifest, Task
from edgecl.units import parse_bytes

THIN_CLASS = 10


def learn(store: Store, name: str, data: Data, options: Options, report: Report) -> Lesson:
    started, device = time.perf_counter(), choose_device(options.device)
    with store.writing():
        existing = _newest(store)
        source = reader.open_labelled(data, existing.input if existing else None, report)
        if existing:
            founding.require_match(existing, options, store.files)
        spec = existing.input if existing else founding.choose_input(source, options)
        has_backbone = bool(existing.backbone) if existing else founding.wants_backbone(spec, options)
        past = existing.find(name) if existing and not options.replace else None

        with closing(_plan(store, spec, has_backbone, past, source, options, device)) as plan:
            before = _prepared(existing or founding.found(spec, options, store.files), name, options)
            intake = Intake(source, spec, name, past, plan, report, force=options.force)
            taught = _teach(store, before, intake, name, options, plan, device, report)
            (task,) = taught.manifest.select(name)
            plan.make_room(plan.head_bytes)
            earlier = gate.compare(store.files, spec, past, task, device) if past else None
            if earlier and earlier.clearly_worse and not options.force:
                raise gate.refusal(name, earlier)
            _warn_of_thin_classes(task, store.files.head(task.head).counts.tolist(), report)
            after = store.commit(taught.manifest, f"{'teach more of' if past else 'learn'} {name}")

    growth = {layer: after.filters(layer) - before.filters(layer) for layer in after.free}
    return Lesson(
        confusion=taught.held_out.confusion,
        skipped=tuple(report.skipped),
        task=name,
        version=after.version,
        input=str(spec),
        learned={label: intake.counts[label] for label in task.classes if intake.counts[label]},
        new_classes=task.classes[len(past.classes) if past else 0 :],
        earlier=earlier,
        weights=after.weights_of(task),
        grown={layer: added for layer, added in growth.items() if added},
        at_size_limit=taught.at_size_limit,
        memory=plan.outcome(),
        device=device.type,
        seconds=time.perf_counter() - started,
        warnings=tuple(report.warnings),
    )


def _newest(store: Store) -> Manifest | None:
    if not store.versions():
        return None
    with store.reading() as manifest:
        return manifest


def _plan(
    store: Store,
    spec: InputSpec,
    has_backbone: bool,
    past: Task | None,
    source: Source,
    options: Options,
    device: torch.device,
) -> Plan:
    estimate = footprint.estimate(
        spec,
        has_backbone=has_backbone,
        classes=len({*source.classes, *(past.classes if past else ())}),
        is_further=past is not None,
        number_bytes=machine.training_dtype(device).itemsize,
    )
    return Plan(
        estimate,
        memory=None if options.memory is None else parse_bytes(options.memory),
        disk=None if options.disk is None else parse_bytes(options.disk),
        forward_batch=batch_size(spec) * (8 if device.type == "cuda" else 1),
        folder=store.files.folder,
        device=device,
    )


def _prepared(manifest: Manifest, name: str, options: Options) -> Manifest:
    """With the settings that this lesson changes, and without the task if it is to be taught afresh."""
    settings = {key: value for key in ("keep", "max_weights") if (value := getattr(options, key)) is not None}
    tasks = [task for task in manifest.tasks if not (options.replace and task.name == name)]
    return msgspec.structs.replace(manifest.with_tasks(tasks, {}), **settings)


def _teach(
    store: Store,
    manifest: Manifest,
    intake: Intake,
    name: str,
    options: Options,
    plan: Plan,
    device: torch.device,
    report: Report,
) -> Taught:
    shared = {manifest.backbone: store.files.slice(manifest.backbone)} if manifest.backbone else {}
    backbone = Protected(shared, device, machine.training_dtype(device))
    del shared
    teacher = Teacher(task=name, files=store.files, backbone=backbone, options=options, plan=plan, report=report)
    while spool := intake.next_spool(manifest.find(name)):
        with closing(spool.values):
            if isinstance(manifest.input, Signals):
                batches = (spool.values[rows] for rows in batched(np.arange(len(spool)), plan.forward_batch))
                manifest = msgspec.structs.replace(manifest, input=ranges.measured(manifest.input, batches))
            taught = teacher.teach(manifest, spool, intake.classes)
        store.prune(pending=(manifest := taught.manifest))
    return taught


def _warn_of_thin_classes(task: Task, counts: list[float], report: Report) -> None:
    if thin := [label for label, count in zip(task.classes, counts, strict=True) if count < THIN_CLASS]:
        report.warn(
            f"few samples (under {THIN_CLASS}) of {listing(thin)}: recall is a rough guess, and more samples would help"
        )
