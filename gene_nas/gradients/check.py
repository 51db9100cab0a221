"""Comparing a fast pass with true batches of one, on a few samples."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import torch

from gene_nas.devices import in_float64
from gene_nas.gradients.passes import Objective, PassResult, loop_pass
from gene_nas.gradients.reductions import SAMPLE_MOMENTS, Reduction
from gene_nas.gradients.samples import Samples, apply

FastPass = Callable[[Objective, Samples, Samples, Reduction], PassResult]

DISAGREEMENT = "the gradients differ from those of batches of one"

_FLOAT64_TOLERANCE = 1e-8
_FLOAT32_TOLERANCE = 1e-4


class SelfCheck:
    """A few samples, and their moments as batches of one. The model's own errors surface on building it."""

    def __init__(self, objective: Objective, inputs: Samples, targets: Samples) -> None:
        self.objective, self.inputs, self.targets = objective, inputs, targets
        self.expected = loop_pass(objective, inputs, targets, SAMPLE_MOMENTS, objective.parameters)

    def run(self, fast_pass: FastPass) -> PassResult:
        return fast_pass(self.objective, self.inputs, self.targets, SAMPLE_MOMENTS)

    def accepts(self, result: PassResult, fast_pass: FastPass) -> bool:
        """Whether the pass agrees, if need be in float64: a deep network can amplify rounding past any tolerance."""
        return self._agrees(result) or self._in_float64._agrees(self._in_float64.run(fast_pass))

    @property
    def has_closed_gate(self) -> bool:
        """Whether a parameter that starts at zero, and will move, may be hiding a branch from the check."""
        moving = [name for name, moments in self.expected.items() if moments.squares.any()]
        return len(moving) < len(self.expected) and not all(self.objective.parameters[name].any() for name in moving)

    @cached_property
    def _in_float64(self) -> "SelfCheck":
        objective = replace(self.objective, model=in_float64(copy.deepcopy(self.objective.model)))
        samples = apply(lambda t: t.to(objective.device), (self.inputs, self.targets))
        return SelfCheck(objective, *apply(lambda t: t.double() if t.is_floating_point() else t, samples))

    def _agrees(self, result: PassResult) -> bool:
        actual, expected = result.results, self.expected
        if actual.keys() != expected.keys() - result.missed:
            return False
        if not actual:
            return True
        squares = torch.stack([moments.squares for moments in actual.values()])
        true_squares = torch.stack([expected[name].squares for name in actual])
        scale = torch.stack([moments.squares for moments in expected.values()]).sum(0)
        total_error = sum((moments.total - expected[name].total).square().sum() for name, moments in actual.items())
        tolerance = _FLOAT64_TOLERANCE if scale.dtype == torch.float64 else _FLOAT32_TOLERANCE
        squares_agree = ((squares - true_squares).abs().sum(0) <= tolerance * scale).all()
        return bool(squares_agree and total_error <= tolerance**2 * scale.sum())
