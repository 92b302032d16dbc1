"""The range of every activation on real samples, for INT8."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from edgecl.data.spec import InputSpec
from edgecl.export.precision import Calibration
from edgecl.network.execute import Protected, normalise, own_settings
from edgecl.network.graph import INPUT, Node, Slice

QUANTILE = 0.9  # of the samples' peaks, so that one odd sample does not coarsen the steps for all


class _Observed(Protected):
    def __init__(self, slices: Mapping[str, Slice], device: torch.device) -> None:
        super().__init__(slices, device, torch.float32)
        self.before_shortcut: dict[str, list[Tensor]] = defaultdict(list)

    def convolve(self, node: Node, x: Tensor) -> Tensor:
        output = super().convolve(node, x)
        if node.shortcut:
            self.before_shortcut[node.name].append(_peaks(output))
        return output


def measure(
    spec: InputSpec, slices: Mapping[str, Slice], batches: Iterable[NDArray[Any]], device: torch.device
) -> Calibration:
    network = _Observed(slices, device)
    peaks, means = defaultdict[str, list[Tensor]](list), defaultdict[str, list[Tensor]](list)
    for batch in batches:
        given = {INPUT: normalise(batch, spec, device)}
        with own_settings(device):
            outputs = network(given, [node.name for node in network.nodes])
        for name, x in (given | outputs).items():
            peaks[name].append(_peaks(x))
            means[name].append(x.mean((2, 3)))
    return Calibration(
        outputs={name: _range(seen) for name, seen in peaks.items()},
        before_shortcut={name: _range(seen) for name, seen in network.before_shortcut.items()},
        means={name: torch.cat(seen).mean(0).cpu().numpy() for name, seen in means.items()},
    )


def _peaks(x: Tensor) -> Tensor:
    """The largest magnitude in each sample."""
    return x.abs().amax((1, 2, 3))


def _range(peaks: list[Tensor]) -> float:
    return float(torch.cat(peaks).quantile(QUANTILE))
