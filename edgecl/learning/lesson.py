"""One spool-full of a lesson: expand, train, consolidate, and fit the head."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
import torch

from edgecl.data.spool import Spool
from edgecl.errors import InputError
from edgecl.learning.augment import warp
from edgecl.learning.consolidate import consolidate, importance
from edgecl.learning.draft import Draft
from edgecl.learning.head import fit_head, head_weights
from edgecl.learning.material import Material
from edgecl.learning.options import Options
from edgecl.learning.plan import Plan
from edgecl.learning.trainer import balanced_batches, class_directions, train
from edgecl.learning.workbench import Workbench
from edgecl.network import growth
from edgecl.network.execute import Protected
from edgecl.network.graph import Slice
from edgecl.report import Report, listing
from edgecl.results import Evaluation
from edgecl.store.files import TensorFiles
from edgecl.store.manifest import Manifest, SliceEntry, Task

BRANCH_EPOCHS, BRANCH_FEWEST_SAMPLES = 10, 4_000
SCRATCH_EPOCHS, SCRATCH_FEWEST_SAMPLES = 20, 12_000
SURVEY_SAMPLES = 256  # enough to measure importance
POOLING_WEIGHTS = 11  # at most, for each position of the slice's input


class Taught(NamedTuple):
    manifest: Manifest
    held_out: Evaluation
    at_size_limit: bool


@dataclass(frozen=True, kw_only=True)
class Teacher:
    """Teaches one task. It writes tensor files, and leaves committing them to its caller."""

    task: str
    files: TensorFiles
    backbone: Protected
    options: Options
    plan: Plan
    report: Report

    def teach(self, manifest: Manifest, spool: Spool, classes: Sequence[str]) -> Taught:
        past = manifest.find(self.task)
        lesson = past.lessons + 1 if past else 1
        seed = [self.options.seed, lesson]
        kept = map(self.files.kept, past.kept if past else ())
        material = Material(spool, classes, kept, lesson, manifest.keep, np.random.default_rng([*seed, 0]))
        if material.unsplit:
            self.report.warn(
                f"one recording gave both the training and the held-out samples of {listing(material.unsplit)}, "
                "so the held-out figures may flatter. Evaluate on another recording."
            )
        while True:
            try:
                with ExitStack() as cleanup:
                    bench = Workbench(manifest, self.backbone, material.values, self.plan, self.report, cleanup)
                    return self._teach(manifest, past, material, bench, np.random.default_rng([*seed, 1]))
            except (MemoryError, torch.cuda.OutOfMemoryError):
                pass  # backing off here would keep the failed attempt's tensors alive in its traceback
            self.plan.back_off()
            self.report.warn(f"memory ran short, so the lesson goes on with batches of {self.plan.train_batch}")

    def _teach(
        self, manifest: Manifest, past: Task | None, material: Material, bench: Workbench, rng: np.random.Generator
    ) -> Taught:
        own = [slice_id for slice_id in past.slices if slice_id != manifest.backbone] if past else []
        piece = self.files.slice(own[-1]) if own else None
        allotment = self._allot(manifest, past, piece, material, bench)
        if not material.count(material.train).all():
            self.report.warn("no samples were kept of some earlier classes, so only the head learns")
        elif allotment.offered:
            manifest = msgspec.structs.replace(manifest, free=allotment.pool)
            draft = Draft(manifest.blueprint.nodes, allotment.offered, bench.input_channels, piece, rng, bench.device)
            piece = self._train(draft, material, bench, rng)

        parts, added = [bench.backbone_features] if bench.backbone_features else [], {}
        if piece:
            slice_id = self.files.put_slice(piece)
            parts.append(bench.slice_features(slice_id, piece))
            added[slice_id] = SliceEntry(weights=piece.weights, filters=piece.filters)
        self.plan.make_room(self.plan.head_bytes)
        head, held_out = fit_head(parts, material, self.files.head(past.head) if past else None)
        task = Task(
            name=self.task,
            classes=material.classes,
            head=self.files.put_head(head),
            head_weights=head.weights,
            slices=tuple(filter(None, (manifest.backbone, *added))),
            kept=tuple(map(self.files.put_kept, material.kept_parts())),
            kept_samples=len(material.to_keep),
            lessons=past.lessons + 1 if past else 1,
        )
        tasks = {task.name: task for task in (*manifest.tasks, task)}
        return Taught(manifest.with_tasks(tasks.values(), added), held_out, allotment.is_limited)

    def _allot(
        self, manifest: Manifest, past: Task | None, piece: Slice | None, material: Material, bench: Workbench
    ) -> growth.Allotment:
        """The filters to train: as many as the growth rule offers and the model's size limit admits."""
        blueprint, owned = manifest.blueprint, piece.filters if piece else {}
        room = manifest.max_weights - manifest.weights + (manifest.weights_of(past) if past else 0)
        room -= POOLING_WEIGHTS * bench.input_positions
        shared = bench.backbone_features.rows.shape[0] if bench.backbone_features else 0

        def fits(widths: growth.Counts) -> bool:
            features = shared + widths.get(blueprint.nodes[-1].layer, 0)
            return (
                head_weights(features, len(material.classes)) + blueprint.weights(widths, bench.input_channels) <= room
            )

        allotment = growth.allot(blueprint.widths, manifest.free, owned, len(manifest.tasks), fits)
        limit = f"the model is at its limit of {manifest.max_weights:,} weights"
        if not allotment.offered and (piece or not shared or not fits({})):
            raise InputError(f"{limit} and has no room for this lesson; raise --max-weights.")
        if allotment.is_limited:
            self.report.warn(f"{limit}, so this lesson learns with the filters that still fit")
        return allotment

    def _train(self, draft: Draft, material: Material, bench: Workbench, rng: np.random.Generator) -> Slice:
        has_backbone = bench.backbone_features is not None
        epochs, fewest = (
            (BRANCH_EPOCHS, BRANCH_FEWEST_SAMPLES) if has_backbone else (SCRATCH_EPOCHS, SCRATCH_FEWEST_SAMPLES)
        )
        samples = (
            len(material.train) * self.options.epochs
            if self.options.epochs
            else max(fewest, len(material.train) * epochs)
        )
        size, labels = self.plan.train_batch, torch.from_numpy(material.labels).to(bench.device)
        steps, survey_steps = (
            math.ceil(samples / size),
            math.ceil(max(SURVEY_SAMPLES, 2 * len(material.classes)) / size),
        )

        survey = list(balanced_batches(material.train, material.labels, size, survey_steps, rng))
        prototypes = class_directions(
            draft, ((bench.inputs(rows), labels[rows]) for rows in survey), len(material.classes)
        )
        batches = (
            (warp(bench.inputs(rows), rng), labels[rows])
            for rows in balanced_batches(material.train, material.labels, size, steps, rng)
        )
        train(draft, prototypes, self.report.track("training", batches, steps), steps, bench.dtype)
        return consolidate(draft, importance(draft, map(bench.inputs, survey)))
