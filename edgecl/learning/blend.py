"""How much a head trusts the backbone's classifier and the slice's, and how sure it may sound."""

from collections.abc import Sequence

import torch
from torch import Tensor

USUAL_SLICE_SHARE, SHARE_SPREAD = 0.35, 0.2
USUAL_LOG_SHARPNESS, SHARPNESS_SPREAD = 2.7, 0.7
SURPRISE = 0.01  # the share of samples that may be plain wrong without swaying the fit


def blend(scores: Sequence[Tensor], labels: Tensor) -> Tensor:
    """A factor for each classifier, from its scores (samples, classes) on held-out samples.

    It is the posterior mean over a grid, so a handful of samples moves it little from the usual values.
    """
    if len(scores) == 1:
        mixes, mix_prior = torch.ones(1, 1), torch.zeros(1)
    else:
        share = torch.linspace(0, 1, 11)
        mixes, mix_prior = torch.stack([1 - share, share], dim=1), _log_normal(share, USUAL_SLICE_SHARE, SHARE_SPREAD)
    log_sharpness = torch.linspace(0, 4.2, 15)
    evidence = mix_prior[:, None] + _log_normal(log_sharpness, USUAL_LOG_SHARPNESS, SHARPNESS_SPREAD)

    if len(labels):
        votes = 1 / torch.bincount(labels)[labels]  # equal for each class
        votes *= votes.sum() / votes.square().sum()  # and worth the effective sample size in all
        stacked, classes = torch.stack(list(scores), dim=-1), scores[0].shape[1]
        for row, mix in zip(evidence, mixes, strict=True):
            mixed = stacked @ mix
            for column, sharpness in enumerate(log_sharpness.exp()):
                right = (sharpness * mixed).softmax(1).gather(1, labels[:, None])[:, 0]
                row[column] += votes @ ((1 - SURPRISE) * right + SURPRISE / classes).log()

    posterior = evidence.flatten().softmax(0).view_as(evidence)
    return (posterior.sum(1) @ mixes) * (posterior.sum(0) @ log_sharpness).exp()


def _log_normal(x: Tensor, mean: float, spread: float) -> Tensor:
    return -0.5 * ((x - mean) / spread) ** 2
