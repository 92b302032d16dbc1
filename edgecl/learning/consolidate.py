"""Measure each filter's importance, and keep the important ones as a slice."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from edgecl.learning.draft import Draft
from edgecl.network.graph import Floats, Slice, is_local

IMPORTANT = 0.01  # of the layer's most important filter
IMPORTANCE_DECAY = 0.9  # ν


@torch.no_grad()
def importance(draft: Draft, batches: Iterable[Tensor]) -> dict[str, Floats]:
    """Ω (thesis 3.3 to 3.6): how much a filter's output varies from sample to sample, from 0 to 1 in each layer.

    What the filter meant to earlier lessons counts too.
    """
    activated = [node for node in draft.nodes if node.activation == "relu"]
    variances: dict[str, Tensor] = {}
    for x in batches:
        for name, output in draft(x, [node.name for node in activated]).items():
            output = output.float()
            variances[name] = (output - output.mean(0)).square_().mean(0).add_(variances.get(name, 0))

    result = {}
    for layer in draft.widths:
        deviations = [variances[node.name].sqrt().mean((1, 2)) for node in activated if node.layer == layer]
        omega = _relative(torch.stack(deviations).amax(0).cpu().numpy())
        if draft.earlier:
            omega[: draft.inherited[layer]] += IMPORTANCE_DECAY * draft.earlier.tensors[f"{layer}.importance"]
        result[layer] = _relative(omega)
    return result


def consolidate(draft: Draft, omega: Mapping[str, Floats], keep_first: Mapping[str, int] | None = None) -> Slice:
    """The draft without its unimportant filters, or the weights that read them."""
    keep = {
        layer: np.flatnonzero(
            (values >= IMPORTANT * values.max()) | (np.arange(len(values)) < (keep_first or {}).get(layer, 0))
        )
        for layer, values in omega.items()
    }
    tensors = {f"{layer}.importance": omega[layer][filters] for layer, filters in keep.items()}
    for node in draft.nodes:
        for part in ("weight", "scale", "shift", "mean", "var"):
            tensor = draft.tensors[f"{node.name}.{part}"].numpy(force=True)[keep[node.layer]]
            if part == "weight" and is_local(node.source):
                tensor = tensor[:, keep[draft.layer_of[node.source]]]
            tensors[f"{node.name}.{part}"] = tensor
    return Slice(draft.nodes, tensors)


def _relative(values: Floats) -> Floats:
    return np.asarray(values / max(values.max(), np.float32(1e-12)))
