"""The default: SECL with λ_s and λ_e taken to infinity wherever another task depends on a filter.

Such a filter could only ever return to its anchor, so it is left out of the draft altogether.
A new task that is like an earlier one starts from a copy of that task's slice.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice

from edgecl.learning import kinship
from edgecl.learning.consolidate import narrowed
from edgecl.learning.draft import Draft
from edgecl.learning.material import Loan, loans
from edgecl.learning.methods.base import Method
from edgecl.learning.penalties import Sparsity, Stability
from edgecl.learning.room import Room
from edgecl.learning.trainer import Rule
from edgecl.network import growth
from edgecl.network.graph import Slice

STABILITY = 0.6  # λ_s, for the filters of this task's earlier lessons
WORTH_READING = 2.0  # times the weights of the copy; a head gains nothing from a slice that it has nearly whole
MOST_LENDERS, LOANS_PER_CLASS, MOST_LENT_BYTES = 16, 10, 16 << 20


class Protect(Method):
    def begin(self) -> None:
        manifest, past, files = self.manifest, self.past, self.files
        self._kin: kinship.Kin | None = None
        candidates = [task for task in manifest.tasks if task is not past and self.may_lend(task)]
        if past:
            self.reads = {slice_id: files.slice(slice_id) for slice_id in past.reads}
            self.started_from = past.started_from
            self.earlier = files.slice(own) if (own := manifest.own_slice(past)) else None
        elif kin := kinship.closest(manifest, candidates, self.signature, files, self.material, self.bench, self.rng):
            self._kin, self.started_from = kin, kin.task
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

    def allot(self, room: Room) -> growth.Allotment:
        manifest, owned = self.manifest, self.earlier.filters if self.earlier else {}
        pool = growth.expand(manifest.blueprint.widths, manifest.free, len(manifest.tasks))
        wanted = growth.offer(*self._usual_and_widest(), pool, owned)

        def beside(reads: Collection[Slice]) -> growth.Allotment:
            return growth.allot(wanted, manifest.free, pool, owned, lambda widths: not room.shortfall(widths, reads))

        allotment = beside(self.reads.values())
        copy_weights = manifest.blueprint.weights(allotment.offered, self.bench.input_channels)
        if (kin := self._kin) and kin.piece.weights > WORTH_READING * copy_weights:
            self.reads = {kin.slice_id: kin.piece}
            return beside([kin.piece])
        return allotment

    def draft(self, offered: growth.Counts) -> Draft:
        if not self._kin:
            return super().draft(offered)
        copy = narrowed(self._kin.piece, offered)
        draft = self.bench.draft({layer: offered[layer] - copy.filters[layer] for layer in offered}, copy, self.rng)
        draft.disown()
        return draft

    def rules(self, draft: Draft, steps: int) -> list[Rule]:
        return [Sparsity(draft, steps, self.regimen.fit_to_prune), Stability(draft, STABILITY)]

    def pace(self, passes: float) -> float:
        return self.regimen.pace_from_copy(passes) if self._kin else 1

    def _usual_and_widest(self) -> tuple[growth.Counts, growth.Counts]:
        blueprint, tasks, channels = self.manifest.blueprint, self.manifest.tasks, self.bench.input_channels
        if not blueprint.weights_per_sample:
            return blueprint.widths, {layer: 2 * width for layer, width in blueprint.widths.items()}
        samples = int(self.material.is_new.sum() + (self.files.head(self.past.head).counts.sum() if self.past else 0))
        self.allowance = growth.allowance(blueprint, samples, tasks[-1].spare if tasks and not self.past else 0)
        most = growth.allowance(blueprint, samples, spare=math.inf)
        return growth.widths_within(blueprint, self.allowance, channels), growth.widths_within(
            blueprint, most, channels
        )
