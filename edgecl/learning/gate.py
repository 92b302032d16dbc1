"""Did a further lesson harm what its task already knew?"""

import numpy as np
import torch

from edgecl.data.rows import batched
from edgecl.data.spec import InputSpec, batch_size
from edgecl.errors import RegressionError
from edgecl.network.execute import Scorer
from edgecl.report import listing
from edgecl.results import Comparison
from edgecl.store.files import TensorFiles
from edgecl.store.manifest import Task

FEWEST_LOST = 3  # fewer right answers than this are lost by chance
SHARE_LOST, CLASS_SHARE_LOST = 0.25, 0.9


def compare(files: TensorFiles, spec: InputSpec, before: Task, after: Task, device: torch.device) -> Comparison | None:
    """Both versions of a task on its earlier check samples. A class with too few lends its other kept ones."""
    if not before.kept:
        return None
    slices, _ = files.network([before, after])
    scorer = Scorer(spec, slices, {"before": files.head(before.head), "after": files.head(after.head)}, device)
    checks = np.concatenate([kept.labels[kept.is_check] for kept in map(files.kept, before.kept)])
    too_few = np.bincount(checks, minlength=len(before.classes)) < FEWEST_LOST

    samples, right = 0, {"before": np.zeros(len(before.classes)), "after": np.zeros(len(before.classes))}
    for kept in map(files.kept, before.kept):
        for rows in batched(np.flatnonzero(kept.is_check | too_few[kept.labels]), batch_size(spec)):
            samples += len(rows)
            for version, scores in scorer(kept.values[rows]).items():
                np.add.at(right[version], kept.labels[rows], scores.argmax(1) == kept.labels[rows])

    lost = right["before"] - right["after"]
    collapsed = np.flatnonzero(lost >= np.maximum(FEWEST_LOST + 1, CLASS_SHARE_LOST * right["before"]))
    return Comparison(
        samples=samples,
        before=float(right["before"].sum() / samples),
        after=float(right["after"].sum() / samples),
        collapsed=tuple(before.classes[label] for label in collapsed),
        clearly_worse=bool(len(collapsed) or lost.sum() >= max(FEWEST_LOST, SHARE_LOST * right["before"].sum())),
    )


def refusal(task: str, comparison: Comparison) -> RegressionError:
    lost = f", and {listing(comparison.collapsed)} would hardly be recognised" if comparison.collapsed else ""
    return RegressionError(
        f"this lesson takes {task!r} from {comparison.before:.0%} to {comparison.after:.0%} on {comparison.samples} "
        f"samples of its earlier lessons{lost}. The model is unchanged. Check the labels, or pass --force."
    )
