"""What the model's size limit leaves for a lesson."""

from collections.abc import Collection
from dataclasses import dataclass

from edgecl.learning.head import head_weights
from edgecl.learning.workbench import Workbench
from edgecl.network.blueprints import Blueprint
from edgecl.network.graph import Slice
from edgecl.network.growth import Counts


@dataclass(frozen=True)
class Room:
    weights: int
    classes: int
    blueprint: Blueprint
    bench: Workbench

    def shortfall(self, widths: Counts, reads: Collection[Slice] = ()) -> int:
        """By how much a slice of these widths is too large, with a head that also reads those slices."""
        bench, output = self.bench, self.blueprint.nodes[-1].layer
        features = widths.get(output, 0) + sum(piece.filters[output] for piece in reads)
        head = head_weights(bench.backbone_width, features, self.classes) + bench.pooling_weights(1 + len(reads))
        return max(0, head + self.blueprint.weights(widths, bench.input_channels) - self.weights)
