"""Run consolidated slices and heads with torch."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from edgecl.data.spec import InputSpec
from edgecl.errors import InputError
from edgecl.network.graph import INPUT, POWER_FLOOR, ROOT_EPSILON, Floats, Head, Node, Slice, link, walk


def choose_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"device must be auto, cpu or cuda, not {name!r}.")
    if name != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if name == "cuda":
        raise InputError(f"device cuda was asked for, but torch {torch.__version__} finds no GPU.")
    return torch.device("cpu")


def normalise(samples: NDArray[Any], spec: InputSpec, device: torch.device) -> Tensor:
    """Samples as the spec stores them -> (batch, channels, height, width), channels-last in memory."""
    x = torch.tensor(samples, device=device).float().view(len(samples), *spec.map_size, -1)
    x.sub_(torch.tensor(spec.mean, device=device)).div_(torch.tensor(spec.std, device=device))
    return x.permute(0, 3, 1, 2)


def convolve(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if node.kernel == (1, 1):
        # A strided 1x1 convolution with few channels corrupts the heap in torch 2.14 on AVX2.
        x = x[:, :, :: node.stride, :: node.stride].contiguous(memory_format=torch.channels_last)
        return F.conv2d(x, weight, bias)
    return F.conv2d(x, weight, bias, node.stride, node.padding, groups=node.groups)


def pool(activations: Tensor, matrix: Tensor) -> Tensor:
    """(batch, channels, height, width) -> (batch, channels * cells): a tap's features, as `Head` describes."""
    cells = (matrix.T @ activations.permute(0, 2, 3, 1).flatten(1, 2).float()).mT.flatten(1) + ROOT_EPSILON
    return (cells / cells.sum(1, keepdim=True)).sqrt()


class TorchOperations:
    """Everything but the convolution, whose fresh output these may overwrite."""

    def add(self, x: Tensor, shortcut: Tensor) -> Tensor:
        return x.add_(shortcut)

    def relu(self, x: Tensor) -> Tensor:
        return x.relu_()

    def log_power(self, x: Tensor) -> Tensor:
        return ((x[:, 0::2].square() + x[:, 1::2].square()) / POWER_FLOOR).log1p()

    def max_pool(self, x: Tensor) -> Tensor:
        return F.max_pool2d(x, 3, 2, 1)


class Protected(TorchOperations):
    """Slices that can only run forward: no gradients, no saved activations, no statistics that drift."""

    def __init__(self, slices: Mapping[str, Slice], device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.nodes: list[Node] = []
        self.channels: dict[str, int] = {}
        self._filters: dict[str, tuple[Tensor, Tensor]] = {}
        for node, weight, bias in link(slices):
            self.nodes.append(node)
            self.channels[node.name] = len(bias) // (2 if node.activation == "log_power" else 1)
            self._filters[node.name] = (
                torch.from_numpy(weight).to(device, dtype, memory_format=torch.channels_last),
                torch.from_numpy(bias).to(device, dtype),
            )

    def __call__(self, given: Mapping[str, Tensor], wanted: Collection[str]) -> dict[str, Tensor]:
        return walk(self.nodes, {name: x.to(self.dtype) for name, x in given.items()}, wanted, self)

    def convolve(self, node: Node, x: Tensor) -> Tensor:
        return convolve(node, x, *self._filters[node.name])


class Scorer:
    """Class probabilities in FP32: the reference that every export is checked against."""

    def __init__(self, spec: InputSpec, network: Protected, heads: Mapping[str, Head]) -> None:
        self._spec, self._network, self._heads = spec, network, heads

    @classmethod
    def of(
        cls, spec: InputSpec, slices: Mapping[str, Slice], heads: Mapping[str, Head], device: torch.device
    ) -> "Scorer":
        return cls(spec, Protected(slices, device, torch.float32), heads)

    def __call__(self, samples: NDArray[Any]) -> dict[str, Floats]:
        wanted = {name for head in self._heads.values() for name in head.taps}
        with _without_tf32():
            activations = self._network({INPUT: normalise(samples, self._spec, self._network.device)}, wanted)
        scores = {}
        for task, head in self._heads.items():
            pooled = [
                pool(activations[tap][:, : head.channels(tap)], self._place(cells)) for tap, cells in head.taps.items()
            ]
            logits = F.linear(torch.cat(pooled, dim=1), self._place(head.weight), self._place(head.bias))
            scores[task] = np.asarray(logits.softmax(1).cpu())
        return scores

    def _place(self, array: Floats) -> Tensor:
        return torch.as_tensor(array, device=self._network.device)


def _without_tf32() -> AbstractContextManager[None]:
    """cuDNN rounds FP32 convolutions to 10 bits unless told not to."""
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
