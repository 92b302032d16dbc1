"""Fit a task's head: a discriminant on the backbone's features and one on the slice's, blended."""

from collections.abc import Iterator, Sequence

import torch

from edgecl.data.rows import Indices
from edgecl.learning.blend import Blend, fit_blend
from edgecl.learning.discriminant import Discriminant
from edgecl.learning.material import Material
from edgecl.learning.workbench import Features
from edgecl.network.graph import Head
from edgecl.results import Evaluation


def try_out(parts: Sequence[Features], material: Material, past: Head | None) -> tuple[Blend, Evaluation]:
    """Fit on the training rows, then blend and measure on the held-out ones."""
    fitted, truth = list(_discriminants(parts, material, material.train, past)), material.labels[material.held]
    blend = fit_blend(fitted, material.held, torch.from_numpy(truth), torch.from_numpy(material.worth[material.held]))
    answers = blend.scores(fitted, material.held).argmax(1)
    return blend, Evaluation.of(material.classes, zip(truth.tolist(), answers.tolist(), strict=True))


def fit_head(parts: Sequence[Features], blend: Blend, material: Material, past: Head | None) -> Head:
    """Fit on every row but the checks."""
    fitted = list(_discriminants(parts, material, material.learnable, past))
    weight, bias = blend.linear(fitted)
    return Head(
        taps={name: matrix for part in parts for name, matrix in part.taps.items()},
        weight=weight.numpy(),
        bias=bias.numpy(),
        means=torch.cat([part.means for part in fitted], dim=1).numpy(),
        counts=fitted[0].counts.numpy(),
    )


def head_weights(features: int, classes: int) -> int:
    """What `Head.weights` will come to, without its pooling matrices."""
    return 2 * classes * (features + 1)


def _discriminants(
    parts: Sequence[Features], material: Material, rows: Indices, past: Head | None
) -> Iterator[Discriminant]:
    start = 0
    for part in parts:
        discriminant, stop = Discriminant(part.rows, material.labels, len(material.classes)), start + part.rows.shape[0]
        if (
            past and part.taps.keys() <= past.taps.keys() and stop <= past.means.shape[1]
        ):  # the same filters as before, so the old means still hold
            discriminant.resume(past.means[:, start:stop], past.counts)
            discriminant.add(rows[material.is_new[rows]])
        else:
            discriminant.add(rows)
        discriminant.solve(rows)
        yield discriminant
        start = stop
