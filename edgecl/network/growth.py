"""Each layer's pool of free filters, and when it grows (thesis equations 4.3 and 4.4)."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

Counts = dict[str, int]
"""A number of filters for each layer, shallowest first."""

RESERVE = 0.8  # what τ rises towards
OVERSHOOT = 1.25  # β
NARROWEST = 4  # filters that make a layer worth training


class Allotment(NamedTuple):
    offered: Counts  # the free filters that the lesson trains; empty if no slice fits
    pool: Counts  # all free filters, after growth
    is_limited: bool


def reserve_share(depth: float, tasks: int, most: float = RESERVE) -> float:
    """τ: the share of f_init that should be free. It rises with depth (0 to 1) and with the task count."""
    return most * (6 + depth + tasks / (tasks + 10)) / 8


def expand(initial: Mapping[str, int], free: Mapping[str, int], tasks: int, most: float = RESERVE) -> Counts:
    """The pool after growth. A layer grows only if its free filters are below τ·f_init."""
    pool = {}
    for index, (layer, width) in enumerate(initial.items()):
        shortfall = reserve_share(index / max(1, len(initial) - 1), tasks, most) * width - free[layer]
        pool[layer] = free[layer] + max(0, math.ceil(OVERSHOOT * shortfall))
    return pool


def offer(initial: Mapping[str, int], free: Mapping[str, int], owned: Mapping[str, int]) -> Counts:
    """The free filters to train, for a task that has `owned` ones already.

    A new task starts from at most f_init. A further lesson adds a quarter of that, or what brings
    the task back to three quarters, and never goes past twice f_init. So no lesson costs much
    more than the first.
    """
    return {
        layer: min(
            free[layer],
            min(max(width // 4, 3 * width // 4 - owned[layer]), 2 * width - owned[layer]) if owned else width,
        )
        for layer, width in initial.items()
    }


def allot(
    initial: Mapping[str, int],
    free: Mapping[str, int],
    owned: Mapping[str, int],
    tasks: int,
    fits: Callable[[Counts], bool],
) -> Allotment:
    """Expand and offer. Where a slice of those widths would not fit, both are scaled back."""
    pool = expand(initial, free, tasks)
    wanted = offer(initial, pool, owned)
    for tenths in range(10, -1, -1):
        offered = {layer: count * tenths // 10 for layer, count in wanted.items()}
        widths = {layer: owned.get(layer, 0) + count for layer, count in offered.items()}
        if (owned or min(widths.values()) >= NARROWEST) and fits(widths):
            if tenths == 10:
                return Allotment(offered, pool, is_limited=False)
            return Allotment(offered, {layer: max(free[layer], offered[layer]) for layer in free}, is_limited=True)
    return Allotment({}, dict(free), is_limited=True)
