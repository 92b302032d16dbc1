"""GESCL and SECL (Tousside, 2025). Equation numbers are the thesis's."""

import torch

from edgecl.learning.draft import Draft
from edgecl.learning.methods.dense import Dense
from edgecl.learning.optimiser import FILTER_RATE
from edgecl.learning.penalties import Sparsity, Stability
from edgecl.learning.proximal import shrink_groups
from edgecl.learning.trainer import Rule, Step
from edgecl.network import growth
from edgecl.network.graph import is_local

STABILITY = 8.0  # λ_s
LEAST_SPARSITY = 0.3  # λ_p, as a share of the most that the steering gives
EXPANSION = 2.0  # λ_e
RESERVE = 0.05  # τ for the first layer of the first task


class Gescl(Dense):
    """3.16: task loss + λ_s Σ Ω‖θ - θ_before‖ on important filters + λ_p (ψ‖θ‖₂ + ζ‖θ‖₁) on the others."""

    def rules(self, draft: Draft, steps: int) -> list[Rule]:
        return [Sparsity(draft, steps, LEAST_SPARSITY), Stability(draft, STABILITY)]


class Secl(Dense):
    """4.6: the same in a network that grows, + λ_e Σ ‖θ‖ on what important filters read from the added ones."""

    def pool(self) -> growth.Counts:
        manifest = self.manifest
        return growth.expand(manifest.blueprint.widths, manifest.free, len(manifest.tasks), RESERVE)

    def rules(self, draft: Draft, steps: int) -> list[Rule]:
        before = {layer: self.manifest.filters(layer) for layer in draft.widths}
        return [Sparsity(draft, steps, LEAST_SPARSITY), Stability(draft, STABILITY, before), Expansion(draft, before)]


class Expansion(Rule):
    """4.5 and its proximal step. `before` is each layer's width before it grew."""

    def __init__(self, draft: Draft, before: growth.Counts) -> None:
        self._weights = [
            draft.tensors[f"{node.name}.weight"].detach()[
                : draft.inherited[node.layer], before[draft.layer_of[node.source]] :
            ]
            for node in draft.nodes
            if is_local(node.source)
        ]

    def after(self, step: Step) -> None:
        for weights in filter(torch.numel, self._weights):
            weights.copy_(shrink_groups([weights], weights.new_tensor(FILTER_RATE * step.pace * EXPANSION))[0])
