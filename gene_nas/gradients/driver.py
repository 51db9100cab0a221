"""The one driver of per-sample gradients: it runs a plan chunk by chunk, and falls back to batches of one."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

from gene_nas.devices import is_out_of_memory
from gene_nas.gradients.chunks import in_chunks
from gene_nas.gradients.passes import Objective, batch_pass, loop_pass
from gene_nas.gradients.plan import GradientPlan, forget_plans, plan_for
from gene_nas.gradients.reductions import Reduction
from gene_nas.gradients.samples import Samples, count, take
from gene_nas.gradients.statistics import Statistics, using_statistics
from gene_nas.gradients.vmap.passes import vmap_pass


class Gradients(Protocol):
    """A gradient for each of some samples, not yet computed: their `SampleGradients`, or their `Shares`."""

    @property
    def objective(self) -> Objective: ...

    def __len__(self) -> int: ...

    def reduce(self, reduction: Reduction) -> dict[str, Any]: ...


@dataclass(frozen=True)
class SampleGradients:
    """The per-sample gradients of some samples at the model's present weights, not yet computed.

    Slicing gives those of fewer samples. For use inside `measuring`.
    """

    objective: Objective
    inputs: Samples
    targets: Samples
    plan: GradientPlan
    statistics: Statistics | None = field(default=None, kw_only=True)  # of their batch, to give their shares of it

    @classmethod
    def planned(cls, objective: Objective, inputs: Samples, targets: Samples) -> "SampleGradients":
        """The gradients of these samples, on the fastest path that is right for the model."""
        plan = plan_for(objective, inputs, targets)
        return cls(replace(objective, rewritten=plan.rewritten) if plan.rewritten else objective, inputs, targets, plan)

    def __len__(self) -> int:
        return count(self.inputs)

    def __getitem__(self, span: slice) -> "SampleGradients":
        return replace(self, inputs=take(self.inputs, span), targets=take(self.targets, span))

    def reduce(self, reduction: Reduction) -> dict[str, Any]:
        """Compute the gradients, and return what the reduction keeps of each parameter that the loss uses."""
        size = len(self)
        chunks = in_chunks(partial(self._chunk, reduction), size, self.plan.chunk_size)
        with using_statistics(self.statistics):
            return reduction.join(chunks, size)

    def _chunk(self, reduction: Reduction, span: slice) -> dict[str, Any]:
        objective, plan = self.objective, self.plan
        chunk = objective, take(self.inputs, span), take(self.targets, span), reduction
        if not (plan.vmap or plan.ruled):
            return loop_pass(*chunk, objective.parameters)
        reason = "it used other operations or parameters than when it was checked"  # as a supernet does
        try:
            if plan.vmap:
                result = vmap_pass(*chunk, plan.vmap)
                if not result.missed:
                    return result.results
            else:
                result = batch_pass(*chunk, plan.ruled, plan.channels_last)
                if plan.covers(result, span.stop - span.start):
                    return result.results | loop_pass(*chunk, result.missed)
        except Exception as error:  # an error of the model's own comes again below
            if is_out_of_memory(error):
                raise
            reason = f"{type(error).__name__}: {error}"
        results = loop_pass(*chunk, objective.parameters)
        forget_plans(objective, reason)
        return results
