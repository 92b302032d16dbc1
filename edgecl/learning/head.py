"""Fit a task's head: a discriminant on the backbone's features and one on the slice's, blended."""

from collections.abc import Sequence

import numpy as np
import torch

from edgecl.learning.blend import blend
from edgecl.learning.discriminant import Discriminant
from edgecl.learning.material import Material
from edgecl.learning.workbench import Features
from edgecl.network.graph import Head
from edgecl.results import Evaluation


def fit_head(parts: Sequence[Features], material: Material, past: Head | None) -> tuple[Head, Evaluation]:
    """The head, and its result on the held-out rows. Once measured, those are learned too, but for the checks."""
    discriminants, start = [], 0
    for part in parts:
        discriminant = Discriminant(part.rows, material.labels, len(material.classes))
        uncounted = material.train
        if past and part.taps.keys() <= past.taps.keys():  # the same filters as before, so old means still hold
            discriminant.resume(past.means[:, start : start + part.rows.shape[0]], past.counts)
            uncounted = uncounted[material.is_new[uncounted]]
        discriminant.add(uncounted)
        discriminants.append(discriminant)
        start += part.rows.shape[0]

    truth = material.labels[material.held]
    scores = [discriminant.scores(material.held, material.train) for discriminant in discriminants]
    factors = blend(scores, torch.from_numpy(truth))
    answers = (torch.stack(scores, dim=-1) @ factors).argmax(1)

    measured = np.setdiff1d(material.held[material.is_new[material.held]], material.checks)
    weights, biases = [], []
    for discriminant, factor in zip(discriminants, factors, strict=True):
        discriminant.add(measured)
        weight, bias = discriminant.classifier(np.concatenate([material.train, measured]))
        weights.append(factor * weight)
        biases.append(factor * bias)
    head = Head(
        taps={name: matrix for part in parts for name, matrix in part.taps.items()},
        weight=torch.cat(weights, dim=1).numpy(),
        bias=torch.stack(biases).sum(0).numpy(),
        means=torch.cat([discriminant.means for discriminant in discriminants], dim=1).numpy(),
        counts=discriminants[0].counts.numpy(),
    )
    return head, Evaluation.of(material.classes, zip(truth.tolist(), answers.tolist(), strict=True))


def head_weights(features: int, classes: int) -> int:
    """What `Head.weights` will come to, without its pooling matrices."""
    return 2 * classes * (features + 1)
