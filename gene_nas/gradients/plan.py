"""Deciding, once per model, loss and input shape, which path each parameter takes.

No rule can see a model that mixes or reorders its batch. So a model is given whole batches only if all its operations
are known to act row by row, and a few samples agree with true batches of one.
"""

import logging
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import nn

from gene_nas.devices import CHUNK_MEMORY_SHARE, backend_of
from gene_nas.gradients.check import DISAGREEMENT, SelfCheck
from gene_nas.gradients.isolation import SamplesAlone, scratch_buffers
from gene_nas.gradients.passes import Objective, PassResult, batch_pass
from gene_nas.gradients.row_audit import row_by_row_calls
from gene_nas.gradients.rules.registered import LAYER_RULES
from gene_nas.gradients.samples import Samples, apply, count, take
from gene_nas.gradients.tape import MODEL_LOOP, RULE
from gene_nas.gradients.vmap.passes import VmapPlan
from gene_nas.gradients.vmap.search import find_vmap_plan, registered_layers
from gene_nas.gradients.weights import gradient_mask, rewritten_weights

_CHECKED_SAMPLES = 3

# On a CPU a chunk's largest tensor should stay near the cache. These are constants, not readings from the
# hardware, because the chunk size sets the order of summation and a score must not depend on its worker.
_CPU_TENSOR_BYTES = 8 * 2**20
_CPU_CHUNK_BYTES = 384 * 2**20
_LARGEST_CHUNK = 1024

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class GradientPlan:
    """How a model's chunks are run.

    In a pass of the whole batch, `ruled` parameters take the rules and `unruled` ones need batches of one. The loss
    used no others. Where some are unruled, a pass under `vmap` serves them all, if there is one.
    """

    ruled: frozenset[str]
    unruled: frozenset[str]
    channels_last: bool = False
    chunk_size: int = _LARGEST_CHUNK
    rewritten: frozenset[str] = frozenset()  # the weights that the forward pass changes
    trace: tuple = field(default=(), compare=False, repr=False)
    vmap: VmapPlan | None = field(default=None, compare=False)

    @property
    def paths(self) -> dict[str, str]:
        if self.vmap:
            return self.vmap.paths
        return dict.fromkeys(self.ruled, RULE) | dict.fromkeys(self.unruled, MODEL_LOOP)

    def covers(self, result: PassResult, size: int) -> bool:
        """Whether a pass of the whole batch did what the checked one did. A lone sample has no others to mix with."""
        return result.missed <= self.unruled and (size == 1 or result.trace == self.trace)


_plans: WeakKeyDictionary[nn.Module, dict[Hashable, GradientPlan]] = WeakKeyDictionary()
_changeable: WeakSet[nn.Module] = WeakSet()


def plan_for(objective: Objective, inputs: Samples, targets: Samples) -> GradientPlan:
    """The fastest plan that agrees with batches of one on a few of these samples. It is kept for later calls."""
    key, known = _key(objective, inputs), _plans.setdefault(objective.model, {})
    if key in known:
        return known[key]
    with scratch_buffers(objective.model):
        forward = partial(objective.outputs, SamplesAlone(1), take(inputs, slice(1)))
        rewritten = rewritten_weights(objective.model, forward)
    plan, size = GradientPlan(frozenset(), frozenset(objective.parameters), rewritten=rewritten), count(inputs)
    if size < _CHECKED_SAMPLES:
        return plan
    picks = torch.linspace(0, size - 1, _CHECKED_SAMPLES, device=objective.device).long()
    check = SelfCheck(replace(objective, rewritten=rewritten), *take((inputs, targets), picks))
    whole_batch, model_name = _whole_batch_plan(check), _name(objective)
    if isinstance(whole_batch, str):
        logger.info("%s is not given whole batches: %s", model_name, whole_batch)
    else:
        plan = whole_batch
        if plan.unruled:
            logger.info("%s has parameters that no rule covers: %s", model_name, ", ".join(sorted(plan.unruled)))
    if plan.unruled:
        vectorised = find_vmap_plan(check)
        if isinstance(vectorised, str):
            logger.info("%s runs one sample at a time, since vmap failed: %s", model_name, vectorised)
        else:
            plan = replace(plan, vmap=vectorised[0], chunk_size=_chunk_size(vectorised[1], objective))
    if not check.has_closed_gate:
        known[key] = plan
    return plan


def forget_plans(objective: Objective, reason: str) -> None:
    """Forget the plans of a model that left one. No check holds for its next pass, so it gets no whole batch again."""
    logger.info("%s left its checked path, so this chunk runs one sample at a time: %s", _name(objective), reason)
    _plans.pop(objective.model, None)
    _changeable.add(objective.model)


def _name(objective: Objective) -> str:
    return type(objective.model).__name__


def _key(objective: Objective, inputs: Samples) -> tuple:
    layers = tuple((id(m), m.training, id(LAYER_RULES.get(type(m)))) for m in objective.model.modules())
    parameters = tuple((name, gradient_mask(p) is None) for name, p in objective.parameters.items())
    return repr(apply(lambda t: (t.shape[1:], t.dtype, t.device), inputs)), parameters, layers, objective.loss.key


def _whole_batch_plan(check: SelfCheck) -> GradientPlan | str:
    """A plan for passes of the whole batch, or the reason why there is none."""
    objective = check.objective
    if objective.model in _changeable:
        return "its operations change from pass to pass"
    if registered_layers(objective.model):
        return "it has layers with a registered rule"
    reason = DISAGREEMENT
    for channels_last in (True, False) if objective.may_be_channels_last else (False,):
        fast_pass = partial(batch_pass, ruled=objective.parameters, channels_last=channels_last)
        try:
            calls = row_by_row_calls(objective, check.inputs, check.targets, channels_last)
            if isinstance(calls, str):
                return calls
            result = check.run(fast_pass)
            if calls != [func for func, _ in result.trace if func] or not check.accepts(result, fast_pass):
                continue
        except Exception as error:  # the model works on batches of one, so it cannot take the layout or a rule
            reason = f"{type(error).__name__}: {error}"
            continue
        ruled, chunk_size = frozenset(result.results), _chunk_size(result, objective)
        return GradientPlan(ruled, result.missed, channels_last, chunk_size, objective.rewritten, result.trace)
    return reason


def _chunk_size(result: PassResult, objective: Objective) -> int:
    # At its peak a pass holds about every ruled output, and three tensors the size of one weight's gradients.
    gradient_bytes = max((each.total.nbytes for each in result.results.values() if each.was_formed), default=0)
    held = sum(result.output_bytes) + 3 * gradient_bytes + 1
    if memory := backend_of(objective.device).memory(objective.device):
        size = CHUNK_MEMORY_SHARE * memory / held
    else:
        # Every chunk reads the weights and adds to their gradients, which a large model must spread over more samples.
        weights = [parameter.nbytes for parameter in objective.model.parameters()]
        chunk_bytes, tensor_bytes = max(_CPU_CHUNK_BYTES, 2 * sum(weights)), max(_CPU_TENSOR_BYTES, *weights)
        size = min(chunk_bytes / held, tensor_bytes / max([1, *result.output_bytes]))
    return max(1, min(int(size), _LARGEST_CHUNK))
