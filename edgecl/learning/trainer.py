"""The training loop: a gradient step, then the proximal steps."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edgecl.data.rows import Indices
from edgecl.errors import EdgeclError
from edgecl.learning.draft import Draft
from edgecl.learning.optimiser import Adam, Muon

TRAIN_BATCH = 64  # the rates suit it; a smaller batch takes shorter steps
WARM_UP = 0.05
COSINE_SCALE = 4.0
LABEL_SMOOTHING = 0.1

Batch = tuple[Tensor, Tensor]


class Step(NamedTuple):
    progress: float  # from 0 to 1
    pace: float  # the share of the optimisers' full rates
    accuracy: Tensor  # on its batch


class Rule:
    """A method's part in each step. It overrides what it needs."""

    def loss(self) -> Tensor | float:
        return 0.0

    def adjust(self, gradients: Sequence[Tensor]) -> None:
        """Change the gradients of the draft's weights, in place."""

    def after(self, step: Step) -> None:
        """A proximal step."""


def train(
    draft: Draft,
    prototypes: Tensor,
    batches: Iterable[Batch],
    *,
    steps: int,
    rules: Sequence[Rule],
    top_pace: float,
    dtype: torch.dtype,
) -> None:
    """Fit the draft through a cosine classifier, whose `prototypes` (classes, filters) are then discarded."""
    filters, vectors = draft.parts("weight"), [*draft.parts("scale", "shift"), prototypes.requires_grad_()]
    muon, adam = Muon(filters, dtype), Adam(vectors)

    for step, (x, labels) in enumerate(batches):
        logits = COSINE_SCALE * embed(draft, x) @ F.normalize(prototypes).T
        loss = F.cross_entropy(logits, labels, label_smoothing=LABEL_SMOOTHING) + sum(rule.loss() for rule in rules)
        gradients = torch.autograd.grad(loss, filters + vectors)
        for rule in rules:
            rule.adjust(gradients[: len(filters)])

        progress = step / steps
        pace = top_pace * min((step + 1) / (WARM_UP * steps), 1 - progress) * (len(x) / TRAIN_BATCH) ** 0.5
        muon.step(gradients[: len(filters)], pace)
        adam.step(gradients[len(filters) :], pace)
        taken = Step(progress, pace, (logits.argmax(1) == labels).float().mean())
        for rule in rules:
            rule.after(taken)
        # Not at every step, since reading a value makes a GPU wait.
        if (steps - step) % 50 == 1 and not sum((tensor.sum() for tensor in filters + vectors), loss).isfinite():
            raise EdgeclError("the lesson diverged to NaN or infinity. The model is unchanged.")


@torch.no_grad()
def class_directions(draft: Draft, batches: Iterable[Batch], classes: int) -> Tensor:
    """Prototypes that already suit the draft, so that its first gradients do not scramble what it inherited."""
    sums = draft.tensors[f"{draft.output}.scale"].new_zeros(classes, draft.widths[draft.nodes[-1].layer])
    for x, labels in batches:
        sums.index_add_(0, labels, embed(draft, x))
    return F.normalize(sums)


def embed(draft: Draft, x: Tensor) -> Tensor:
    """(batch, filters) of unit length, centred on the batch so that they can point in every direction."""
    pooled = draft(x)[draft.output].float().mean((2, 3))
    return F.normalize(pooled - pooled.mean(0))


def balanced_batches(
    rows: Indices, labels: Indices, size: int, steps: int, rng: np.random.Generator
) -> Iterator[Indices]:
    """Batches of `rows` in which classes take turns, however unequal their numbers."""

    def reshuffled(items: Indices) -> Iterator[int]:
        while True:
            yield from rng.permutation(items).tolist()

    classes = np.unique(labels[rows])
    members = {label: reshuffled(rows[labels[rows] == label]) for label in classes.tolist()}
    turns = reshuffled(classes)
    for _ in range(steps):
        yield np.array([next(members[next(turns)]) for _ in range(size)])
