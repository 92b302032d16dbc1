"""The default: SECL with λ_s and λ_e taken to infinity wherever another task depends on a filter.

Such a filter could only ever return to its anchor, so it is left out of the draft altogether.
A new task that is like an earlier one reads that task's slice, and its own starts as a copy.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from torch import Tensor

from edgecl.learning import kinship
from edgecl.learning.consolidate import consolidate, importance
from edgecl.learning.draft import Draft
from edgecl.learning.material import Loan, loans
from edgecl.learning.methods.base import Method
from edgecl.learning.penalties import Sparsity, Stability
from edgecl.learning.trainer import Rule
from edgecl.network import growth
from edgecl.network.graph import Slice

STABILITY = 0.6  # λ_s, for the filters of this task's earlier lessons
WARM_PACE = 0.3  # at the full rate, a few steps would wipe out what the slice started from
MOST_LENDERS, LOANS_PER_CLASS, MOST_LENT_BYTES = 16, 10, 16 << 20


class Protect(Method):
    def begin(self) -> None:
        manifest, past = self.manifest, self.past
        self._donor: Slice | None = None
        candidates = [task for task in manifest.tasks if task is not past and self.may_lend(task)]
        if past:
            self.reads, self.started_from = past.reads, past.started_from
            self.earlier = self.files.slice(own) if (own := manifest.own_slice(past)) else None
        elif kin := kinship.closest(manifest, candidates, self.files, self.material, self.bench, self.rng):
            self.started_from, donor = kin
            self.reads, self._donor = (donor,), self.files.slice(donor)
        if self.is_borrowing and candidates and not self.started_from:  # no slice helps, but samples may
            shared = {task.name: len({*task.classes} & {*self.material.classes}) for task in reversed(candidates)}
            self.started_from = max(shared, key=shared.__getitem__)

    def loans(self) -> Sequence[Loan]:
        """From the task that it starts from, then the one that that started from, and so on."""
        line = kinship.ancestry(self.manifest, self.started_from) if self.is_borrowing else []
        lenders = [task for task in line[:MOST_LENDERS] if task is not self.past and self.may_lend(task)]
        wanted = Counter({name: LOANS_PER_CLASS for task in lenders for name in task.classes})
        samples = (loan for task in lenders for loan in loans(self.files, task, wanted))
        return list(islice(samples, MOST_LENT_BYTES // self.material.values.row_bytes))

    @property
    def weights_replaced(self) -> int:
        """A slice that another task reads stays for that one."""
        own = self.past and self.manifest.own_slice(self.past)
        is_read = any(own in task.reads for task in self.manifest.tasks)
        return self.past.head_weights if self.past and is_read else super().weights_replaced

    def allot(self, fits: Callable[[growth.Counts], bool]) -> growth.Allotment:
        manifest, owned = self.manifest, self.earlier.filters if self.earlier else {}
        allotment = growth.allot(manifest.blueprint.widths, manifest.free, owned, len(manifest.tasks), fits)
        if self._donor and allotment.offered:
            widths = {layer: max(count, self._donor.filters[layer]) for layer, count in allotment.offered.items()}
            if fits(widths):
                self.earlier, self.pace = self._donor, WARM_PACE
                return allotment._replace(offered={name: widths[name] - self._donor.filters[name] for name in widths})
        return allotment

    def rules(self, draft: Draft, steps: int) -> list[Rule]:
        return [Sparsity(draft, steps), Stability(draft, STABILITY if self.past else 0)]

    def consolidate(self, draft: Draft, survey: Iterable[Tensor]) -> Slice:
        return consolidate(draft, importance(draft, survey))
