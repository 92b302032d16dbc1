"""Choose the samples that training never sees."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

HELD_OUT_SHARE = 0.1
MOST_HELD_OUT = 200  # a class; more would sharpen no figure
FEWEST_TO_SPLIT = 3


def hold_out(
    labels: Sequence[str], recordings: Sequence[Hashable], rng: np.random.Generator
) -> tuple[NDArray[np.bool_], list[str]]:
    """Mark about a tenth of each class, in whole recordings and never more than half of it.

    Also returns the classes that came in one recording. Their last samples are held out,
    which flatters the result.
    """
    classes: dict[str, dict[Hashable, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, (label, recording) in enumerate(zip(labels, recordings, strict=True)):
        classes[label][recording].append(row)

    held, unsplit = np.zeros(len(labels), bool), []
    for label, by_recording in classes.items():
        groups = list(by_recording.values())
        total = sum(map(len, groups))
        if total < FEWEST_TO_SPLIT:
            continue
        wanted = min(MOST_HELD_OUT, max(1, int(HELD_OUT_SHARE * total)))
        if len(groups) == 1:
            held[groups[0][-wanted:]] = True
            unsplit.append(label)
            continue
        taken = 0
        for index in rng.permutation(len(groups)):
            if taken < wanted and taken + len(groups[index]) <= max(2 * wanted, min(map(len, groups))):
                held[groups[index]] = True
                taken += len(groups[index])
    return held, unsplit
