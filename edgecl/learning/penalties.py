"""When, and how hard, the two proximal steps press on a draft."""

from collections.abc import Iterator

import torch
from torch import Tensor

from edgecl.learning.draft import Draft
from edgecl.learning.optimiser import FILTER_RATE
from edgecl.learning.proximal import sparsity_step, stability_step
from edgecl.learning.trainer import Rule, Step
from edgecl.network.graph import is_local
from edgecl.network.growth import Counts

SPARSITY = 6.0  # the thresholds of a whole lesson add up to at most this many typical group lengths
PRUNING_STARTS, PRUNING_ENDS = 0.15, 0.7  # the steps after that heal what pruning hurt
FIT_TO_PRUNE = 0.9
FEWEST_FILTERS = 8


def free_groups(draft: Draft) -> Iterator[tuple[list[Tensor], float, int]]:
    """For each layer that has free filters: their scales and shifts, ψ, and how many filters it inherited."""
    for index, (layer, width) in enumerate(draft.widths.items()):
        if (inherited := draft.inherited[layer]) < width:
            parts = [part.detach()[inherited:] for part in draft.parts("scale", "shift", layer=layer)]
            yield parts, 1 - 0.5 * index / (len(draft.widths) - 1), inherited  # ψ never reaches 0


class Sparsity(Rule):
    """Shrinks the scale and shift of free filters, as hard as the task can afford.

    A fixed λ frees nothing or kills the network. Here λ follows the accuracy on recent batches:
    zero up to FIT_TO_PRUNE, and rising from there. An easy task soon fits and is pressed until
    it no longer does; a hard one never fits, and keeps its filters.

    Normalisation downstream undoes a change of scale that a whole layer shares. So the threshold
    is relative to the layer's typical group, and the layer is scaled back up afterwards:
    weak filters lose ground to strong ones, and the strongest cannot die.
    """

    def __init__(self, draft: Draft, steps: int, least: float = 0.0) -> None:
        """`least` is the share of its full strength that it has even for a task that does not fit."""
        self._least = least
        self._most = min(0.25, SPARSITY / (steps * (PRUNING_ENDS - PRUNING_STARTS)))
        self._fit: Tensor | float = 0.0
        self._layers = [_FreeFilters(*layer) for layer in free_groups(draft)]

    def after(self, step: Step) -> None:
        self._fit = fit = 0.7 * self._fit + 0.3 * step.accuracy
        if step.progress < PRUNING_STARTS:
            return
        share = ((fit - FIT_TO_PRUNE) / (1 - FIT_TO_PRUNE)).clamp_min(self._least)
        strength = self._most * share * (step.progress < PRUNING_ENDS)
        for layer in self._layers:
            layer.shrink(strength)


class _FreeFilters:
    def __init__(self, parts: list[Tensor], group_share: float, inherited: int) -> None:
        self._parts, self._group_share, self._inherited = parts, group_share, inherited
        self._alive = torch.ones_like(parts[0], dtype=torch.bool)

    def shrink(self, strength: Tensor) -> None:
        groups = torch.stack(self._parts, dim=1) * self._alive[:, None]  # momentum must not revive the dead
        size, alive = torch.linalg.vector_norm(groups), self._alive.sum()
        if self._inherited:  # these set the layer's scale, and every free filter may go
            groups = sparsity_step(groups, strength, self._group_share)
        else:
            groups = sparsity_step(groups, strength * size / alive.sqrt() * (alive > FEWEST_FILTERS), self._group_share)
            groups *= size / torch.linalg.vector_norm(groups)
        self._alive = groups.any(dim=1)
        torch._foreach_copy_(self._parts, groups.unbind(1))


class Stability(Rule):
    """Pulls each inherited filter back towards where it started, by `strength` (λ_s) times its importance Ω.

    Given `inputs`, it covers only what a filter reads from that many filters of each layer.
    """

    def __init__(self, draft: Draft, strength: float, inputs: Counts | None = None) -> None:
        self._layers = []
        if draft.earlier and strength:
            for layer, count in draft.inherited.items():
                parts = [part.detach()[:count] for part in draft.parts("scale", "shift", layer=layer)]
                for node in (node for node in draft.nodes if node.layer == layer):
                    read = inputs[draft.layer_of[node.source]] if inputs and is_local(node.source) else None
                    parts.append(draft.tensors[f"{node.name}.weight"].detach()[:count, :read])
                importance = parts[0].new_tensor(draft.earlier.tensors[f"{layer}.importance"])
                self._layers.append((parts, [part.clone() for part in parts], strength * importance))

    def after(self, step: Step) -> None:
        for parts, anchors, pull in self._layers:
            torch._foreach_copy_(parts, stability_step(parts, anchors, FILTER_RATE * step.pace * pull))
