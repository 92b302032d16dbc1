"""The shapes of slices: ResNet-18 itself, the branch that leaves it, and its reduced form."""

import math
import operator
from collections.abc import Mapping

import msgspec

from edgecl.data.spec import InputSpec, Pictures
from edgecl.network import spectrum
from edgecl.network.graph import INPUT, Node, qualify

Kernel = tuple[int, int]

BRANCH_WIDTHS = {3: 96, 4: 128}
SCRATCH_WIDTHS = {1: 24, 2: 32, 3: 48, 4: 64}
PAPERS_WIDTHS = {1: 20, 2: 40, 3: 80, 4: 160}  # 1.09M weights, for one slice that all tasks share
SIGNAL_WIDTHS = {1: 16, 2: 24, 3: 32, 4: 48}
LARGEST_FIRST_MAP = 40 * 40  # from scratch, the stem strides and pools until its output is this small


class Blueprint(msgspec.Struct, frozen=True, kw_only=True):
    """The shape that each new slice of a model takes. It is fixed when the model is created.

    widths:        f_init, the starting size of each layer's pool of free filters, shallowest first
    backbone_taps: backbone nodes that a head reads beside the slice's last, with their grid sizes
    """

    nodes: tuple[Node, ...]
    widths: dict[str, int]
    backbone_taps: dict[str, int] = {}

    def weights(self, widths: Mapping[str, int], source_channels: int) -> int:
        """What `Slice.weights` comes to at these widths."""
        channels = {node.name: widths.get(node.layer, 0) for node in self.nodes}
        per_filter = (math.prod(node.kernel) * channels.get(node.source, source_channels) + 4 for node in self.nodes)
        return sum(map(operator.mul, channels.values(), per_filter)) + sum(widths.values())


def _block(stage: int, block: int, source: str, kernel: Kernel, stride: int = 1) -> list[Node]:
    stream, name = f"stage{stage}", f"stage{stage}.block{block}"
    nodes = [Node(name=f"{name}.inner", layer=name, source=source, kernel=kernel, stride=stride)]
    shortcut = source
    if stride > 1:
        shortcut = f"{name}.shortcut"
        nodes.append(Node(name=shortcut, layer=stream, source=source, kernel=(1, 1), stride=stride, activation="none"))
    return [*nodes, Node(name=f"{name}.out", layer=stream, source=nodes[0].name, kernel=kernel, shortcut=shortcut)]


def resnet18(stem: Node, kernel: Kernel = (3, 3)) -> tuple[Node, ...]:
    """Four stages of two residual blocks behind `stem` (He et al., 2016)."""
    nodes = [stem]
    for stage in (1, 2, 3, 4):
        nodes += _block(stage, 1, nodes[-1].name, kernel, stride=1 if stage == 1 else 2)
        nodes += _block(stage, 2, nodes[-1].name, kernel)
    return tuple(nodes)


RESNET18 = resnet18(Node(name="stem", layer="stage1", source=INPUT, kernel=(7, 7), stride=2, max_pool=True))


def for_model(spec: InputSpec, backbone_id: str | None, *, is_shared: bool) -> Blueprint:
    """`is_shared` if all its tasks are to have one slice."""
    if backbone_id and isinstance(spec, Pictures):
        return on_resnet18(backbone_id)
    plain = from_scratch(*spec.map_size, is_shared=is_shared)
    # Beside a spectrum the slice reads the readings themselves, since that loses posture and a gesture's direction.
    return msgspec.structs.replace(plain, backbone_taps={qualify(backbone_id, spectrum.NODE): 1} if backbone_id else {})


def on_resnet18(backbone_id: str) -> Blueprint:
    """A slice that leaves a pretrained ResNet-18 after stage 2.

    Given later stages, a slice leans on their features and learns few of its own, which costs
    dearly on fine-grained tasks. The head reads those stages instead.
    """
    stage2, stage3, stage4 = (qualify(backbone_id, f"stage{stage}.block2.out") for stage in (2, 3, 4))
    nodes = (
        Node(name="stage3.entry", layer="stage3", source=stage2, kernel=(3, 3), stride=2),
        Node(name="stage4.entry", layer="stage4", source="stage3.entry", kernel=(3, 3), stride=2),
        *_block(4, 1, "stage4.entry", (3, 3)),
    )
    taps = {stage2: 3, stage3: 2, stage4: 1}
    return Blueprint(nodes=nodes, widths=_by_layer(nodes, BRANCH_WIDTHS), backbone_taps=taps)


def from_scratch(height: int, width: int, *, is_shared: bool = False) -> Blueprint:
    """A reduced ResNet-18 that reads the input itself."""
    kernel, widths = ((3, 3), SCRATCH_WIDTHS) if height > 1 else ((1, 5), SIGNAL_WIDTHS)
    excess = height * width / LARGEST_FIRST_MAP
    stem = Node(
        name="stem",
        layer="stage1",
        source=INPUT,
        kernel=kernel,
        stride=2 if excess > 1 else 1,
        max_pool=excess > 4,
    )
    nodes = resnet18(stem, kernel)
    return Blueprint(nodes=nodes, widths=_by_layer(nodes, PAPERS_WIDTHS if is_shared else widths))


def _by_layer(nodes: tuple[Node, ...], by_stage: dict[int, int]) -> dict[str, int]:
    layers = sorted({node.layer for node in nodes})
    return {layer: width for stage, width in by_stage.items() for layer in layers if layer.startswith(f"stage{stage}")}
