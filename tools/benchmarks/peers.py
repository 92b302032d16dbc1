"""Avalanche's Naive, Replay and PackNet on its reduced ResNet-18, as learners for `sequences`.

Run it with a Python that has avalanche-lib 0.6.0. They get what speeds edgecl up and is theirs for the
asking: channels-last, bfloat16 where the hardware has it, and augmentation of whole batches.
"""

import argparse
import warnings
from contextlib import redirect_stdout
from sys import stderr

import numpy as np
import sequences
import torch
import torch.nn.functional as F
from datasets import Split
from numpy.typing import NDArray
from torch import Tensor, nn

with warnings.catch_warnings(), redirect_stdout(stderr):
    warnings.simplefilter("ignore")
    from avalanche.benchmarks import tensors_benchmark
    from avalanche.core import SupervisedPlugin
    from avalanche.models import MTSlimResNet18
    from avalanche.models.packnet import PackNetModel
    from avalanche.training import Naive, PackNet, Replay

BATCH = 32
REPLAYED = 2000
EPOCHS = {"cifar20": 5, "cifar10": 5, "omniglot": 8, "femnist": 20}
RATES = {"naive": 0.01, "replay": 0.01, "packnet": 0.03}  # the best of 0.003, 0.01, 0.03 and 0.1 on validation data
HAS_BFLOAT16 = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()


class Network(MTSlimResNet18):
    """Takes bytes. In training it shifts each picture, and mirrors photographs."""

    def __init__(self, *, mirror: bool, shared_classes: int) -> None:
        super().__init__(2, nf=20)
        self.mirror, self.is_shared = mirror, bool(shared_classes)
        if shared_classes:
            self.linear = nn.Linear(160, shared_classes)

    def forward(self, x: Tensor, task_labels: Tensor) -> Tensor:
        x = self._augmented(x) if self.training else x
        with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16):
            x = (x.permute(0, 3, 1, 2) - 120.0) / 60
            x = self.layer4(self.layer3(self.layer2(self.layer1(self.bn1(self.conv1(x)).relu()))))
        return self.linear(x.float().mean((2, 3)), *([] if self.is_shared else [task_labels]))

    def _augmented(self, x: Tensor) -> Tensor:
        rows, columns = (torch.arange(32) + torch.randint(-3, 4, (2, len(x), 1))).clamp(0, 31)
        if self.mirror:
            columns = torch.where(torch.rand(len(x), 1) < 0.5, columns, columns.flip(1))
        return x[torch.arange(len(x))[:, None, None], rows[:, :, None], columns[:, None]]


class Packed(PackNetModel):
    """PackNet refuses normalisation and heads, so only convolutions are wrapped. Task 0 fixes the normalisation."""

    def __init__(self, network: Network) -> None:
        super().__init__(nn.Identity())
        self.network = network
        for owner in list(network.modules()):
            for name in [name for name, child in owner.named_children() if isinstance(child, nn.Conv2d)]:
                wrapped = self.wrap(getattr(owner, name))
                wrapped.has_bias = False
                setattr(owner, name, wrapped)

    def forward(self, x: Tensor, task_labels: Tensor) -> Tensor:
        self.activate_task(min(int(task_labels[0]), self.task_count))
        return self.network(x, task_labels)

    def clear_free_weights(self) -> None:
        """As the PackNet paper does. Avalanche only hides them, and they would come back to upset the normalisation."""
        for module in self.modules() if self.task_count else ():
            if hasattr(module, "task_index"):
                module.wrappee.weight.data[module.task_index == self.task_count] = 0

    def train(self, mode: bool = True) -> "Packed":
        super().train(mode)
        for module in self.modules() if self.task_count else ():
            if isinstance(module, nn.BatchNorm2d):
                module.eval().requires_grad_(False)
        return self


class Schedule(SupervisedPlugin):
    """For each task, a short warm-up and then a linear decay, with clipped gradients."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def before_training_iteration(self, strategy: Naive, **_: object) -> None:
        clock = strategy.clock
        progress = clock.train_exp_epochs + (clock.train_epoch_iterations + 0.5) / len(strategy.dataloader)
        progress /= strategy.train_epochs
        for group in strategy.optimizer.param_groups:
            group["lr"] = self.rate * max(0, min(progress / 0.05, 1 - progress))

    def after_backward(self, strategy: Naive, **_: object) -> None:
        nn.utils.clip_grad_norm_(strategy.model.parameters(), 5.0)


class Peer:
    def __init__(self, arguments: argparse.Namespace, sequence: list[sequences.Task]) -> None:
        torch.manual_seed(arguments.seed)
        # FEMNIST's tasks have the same classes, so one head serves them better. PackNet could not protect it.
        shared = 62 if arguments.benchmark == "femnist" and arguments.method != "packnet" else 0
        self.classes = [np.arange(shared) if shared else np.unique(task.train.y) for task in sequence]
        data = [
            (_pictures(task.train.x), torch.tensor(np.searchsorted(classes, task.train.y)))
            for task, classes in zip(sequence, self.classes, strict=True)
        ]
        self.stream = tensors_benchmark(data, data, task_labels=range(len(data))).train_stream
        network = Network(mirror=arguments.benchmark.startswith("cifar"), shared_classes=shared)
        epochs = arguments.epochs or EPOCHS[arguments.benchmark]
        # The first task fixes the normalisation, so it gets more weights. The others share the rest equally.
        pruned = [1 - arguments.first_share, *(1 - 1 / left for left in range(len(data), 1, -1))]
        method, options = {
            "naive": (Naive, {}),
            "replay": (Replay, {"mem_size": REPLAYED}),
            "packnet": (PackNet, {"post_prune_epochs": epochs // 2, "prune_proportion": pruned}),
        }[arguments.method]
        self.model = Packed(network) if method is PackNet else network
        self.strategy = method(
            model=self.model,
            optimizer=torch.optim.SGD(self.model.parameters(), 0.0, momentum=0.9),
            criterion=nn.CrossEntropyLoss(),
            train_mb_size=BATCH,
            train_epochs=epochs,
            evaluator=None,
            **options,
        )
        # Not as an argument, which PackNet drops.
        self.strategy.plugins.append(Schedule(arguments.rate or RATES[arguments.method]))

    def learn(self, task: int, data: Split) -> None:
        if isinstance(self.model, Packed):
            self.model.clear_free_weights()
        self.strategy.train(self.stream[task])

    @torch.no_grad()
    def labels(self, task: int, x: NDArray) -> NDArray:
        self.model.eval()
        scores = torch.cat([self.model(batch, torch.full((len(batch),), task)) for batch in _pictures(x).split(64)])
        return self.classes[task][scores[:, : len(self.classes[task])].argmax(1)]

    def weights(self) -> int:
        return sum(parameter.numel() for parameter in self.model.parameters())


def _pictures(x: NDArray) -> Tensor:
    """(n, 32, 32, 3) bytes."""
    return F.pad(torch.tensor(x), (0, 0) + ((32 - x.shape[1]) // 2,) * 4).expand(-1, -1, -1, 3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float)
    parser.add_argument("--first-share", type=float, default=0.3)
    sequences.run(parser, Peer)
