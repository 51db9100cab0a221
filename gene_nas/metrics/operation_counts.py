"""The work of a model by kind of operation, from which its time on a device can be estimated."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gene_nas.gradients.samples import call, tensors
from gene_nas.metrics.metric import Candidate, Metric
from gene_nas.metrics.operation_costs import multiply_adds
from gene_nas.tasks.task import reference_tensor


class OperationCounts(Metric):
    """The calls in a pass of the full-size model, and each kind's multiply-adds or else the values that it writes."""

    name = "calls"

    def measure(self, candidate: Candidate) -> dict[str, float]:
        model = candidate.build(candidate.final_recipe)[0].eval()
        inputs, _ = candidate.task.example(candidate.final_recipe, reference_tensor(model))
        with torch.no_grad(), _Counter() as counter:
            call(model, inputs)
        return dict(counter.counts)


class _Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: defaultdict[str, float] = defaultdict(float)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation would import the compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if not func.is_view:
            written = sum(tensor.numel() for tensor in tensors(output))
            self.counts["calls"] += 1
            self.counts[_kind(func, args)] += multiply_adds(func, args, output) or written
        return output


def _kind(operation: Callable, args: tuple) -> str:
    """Name an operation. A device is far better at some convolutions than at others, so those are told apart."""
    name = operation.overloadpacket.__name__  # type: ignore[attr-defined]
    if name != "convolution":
        return name
    if args[-1] > 1:
        return "grouped convolution"
    return "pointwise convolution" if args[1][0, 0].numel() == 1 else name
