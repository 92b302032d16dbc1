"""Estimates of the memory and disk that a lesson takes, from the shapes alone."""

import math
from dataclasses import dataclass

import numpy as np

from edgecl.data.spec import InputSpec
from edgecl.network import blueprints, pretrained
from edgecl.network.graph import INPUT, map_sizes
from edgecl.units import MIB

KERNELS = 110 * MIB  # pages of torch's libraries that a lesson touches, and its kernel caches
BACKBONE = 45 * MIB
COPIES_OF_ACTIVATIONS = 4  # before and after normalisation, a gradient, and the allocator's slack


@dataclass(frozen=True)
class Footprint:
    """In bytes."""

    resident: int  # for the whole lesson
    batch_free: int  # the largest step that does not depend on a batch size
    forward: int  # for each sample of a batch that runs forward only
    training: int  # for each sample of a training batch
    spooled: int  # for each sample, with everything that is cached about it

    def working(self, forward_batch: int, train_batch: int) -> int:
        return self.resident + max(self.batch_free, forward_batch * self.forward, train_batch * self.training)


def estimate(spec: InputSpec, *, has_backbone: bool, classes: int, is_further: bool, number_bytes: int) -> Footprint:
    backbone = [node.within("backbone") for node in pretrained.NODES] if has_backbone else []
    blueprint = blueprints.branch("backbone") if has_backbone else blueprints.from_scratch(*spec.map_size)
    widening = 2 if is_further else 1  # see growth.offer
    channels = {INPUT: spec.shape[-1]} | {node.name: pretrained.width(node) for node in backbone}
    channels |= {node.name: widening * blueprint.widths[node.layer] for node in blueprint.nodes}
    sizes = map_sizes([*backbone, *blueprint.nodes], spec.map_size)
    numbers = {name: math.prod(size) * channels[name] for name, size in sizes.items()}

    source, stem = blueprint.nodes[0].source, [*backbone, *blueprint.nodes][0]
    unpooled = numbers[stem.name] * (4 if stem.max_pool else 1)
    drafted = sum(numbers[node.name] for node in blueprint.nodes) + (0 if has_backbone else 2 * unpooled)
    features = sum(channels[name] * cells**2 for name, cells in blueprint.backbone_taps.items())
    features += channels[blueprint.nodes[-1].name]
    head = 4 * features * (3 * features + 10 * classes)
    return Footprint(
        resident=KERNELS + has_backbone * BACKBONE,
        batch_free=max(head, has_backbone * 3 * BACKBONE),
        forward=4 * (2 * numbers[INPUT] + 3 * unpooled),
        training=4 * 4 * numbers[source] + COPIES_OF_ACTIVATIONS * number_bytes * drafted,
        spooled=numbers[INPUT] * np.dtype(spec.dtype).itemsize + has_backbone * 2 * numbers[source] + 4 * features,
    )
