import pytest
import torch
from torch import nn

from gene_nas import gradient_moments
from gene_nas.gradients.chunks import in_chunks
from gene_nas.theory import loss_tangent_kernel
from tests import oracle


def allocate_too_much(device):
    """The allocator's own error."""
    torch.empty(2**60, dtype=torch.uint8, device=device)


def test_the_moments_are_exact_when_large_chunks_run_out_of_memory(device):
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(12, 4)).double().to(device)
    inputs, targets = torch.randn(37, 2, 4, 4, dtype=torch.float64), torch.randint(4, (37,))
    kernel, sizes = oracle.kernel(model, inputs, targets), []

    def tight(_, arguments):
        sizes.append(len(arguments[0]))
        if sizes[-1] > 6:
            allocate_too_much(device)

    model[3].register_forward_pre_hook(tight)
    found = gradient_moments(model, inputs, targets)
    assert sizes[sizes.index(37) :] == [37, 19, 10, 5, 5, 5, 4, 5, 5, 4, 4]
    assert found.mean_grad_sq == pytest.approx(kernel.mean().item(), rel=1e-10)
    torch.testing.assert_close(found.sample_grad_sq.cpu(), kernel.diagonal())


def test_a_kernel_is_exact_when_large_chunks_run_out_of_memory():
    model, inputs, targets = nn.Linear(40, 40).double(), torch.randn(15, 40).double(), torch.randint(40, (15,))
    expected = oracle.kernel(model, inputs, targets)
    model.register_forward_pre_hook(lambda _, arguments: allocate_too_much("cpu") if len(arguments[0]) > 4 else None)
    torch.testing.assert_close(loss_tangent_kernel(model, (inputs, targets)), expected)


def test_one_sample_that_does_not_fit_is_an_error():
    with pytest.raises(RuntimeError, match="memory"):
        list(in_chunks(lambda _: allocate_too_much("cpu"), 5, 4))
