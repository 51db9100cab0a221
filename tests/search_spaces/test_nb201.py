import csv
import hashlib

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from benchmarks.textbook import copy_weights, textbook_network
from search_spaces import ArchitectureError, NasBench201, NetworkShape
from search_spaces.nb201.cell import Cell
from search_spaces.nb201.layers import average_pool
from search_spaces.nb201.network import CellBlock
from tests.oracle import perturbed

SPACE = NasBench201()
SMALL = NetworkShape(classes=5, resolution=16, channels=4, cells_per_stage=1)
INDICES = st.integers(0, len(SPACE) - 1)
CONVOLUTION_OF_ZEROS = SPACE.index("|none~0|+|none~0|nor_conv_3x3~1|+|skip_connect~0|none~1|nor_conv_1x1~2|")
ALL_NONE = SPACE.index("|none~0|+|none~0|none~1|+|none~0|none~1|none~2|")
ALL_POOLS = SPACE.index(SPACE.arch(ALL_NONE).replace("none", "avg_pool_3x3"))


def test_the_order_is_the_official_one():
    strings = [SPACE.arch(index) for index in range(len(SPACE))]
    digest = hashlib.sha256("\n".join(strings).encode()).hexdigest()
    assert digest == "83abc799e45cf34e9d2163654668ab998b9a54d01c39e72ca1f71f2cdf356d84"
    assert [SPACE.index(arch) for arch in strings] == list(range(15_625))
    assert sum(not SPACE.is_connected(arch) for arch in strings) == 341


def test_case_and_white_space_do_not_matter():
    assert SPACE.index(" " + SPACE.arch(77).upper().replace("+", " + ") + "\n") == 77


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "malformed"),
        ("|none~0|+|none~0|none~1|", "malformed"),
        ("|none~1|+|none~0|none~1|+|none~0|none~1|none~2|", "malformed"),
        ("|conv_5x5~0|+|none~0|none~1|+|none~0|none~1|none~2|", "unknown operation 'conv_5x5'"),
    ],
)
def test_a_bad_string_is_refused(text, cause):
    with pytest.raises(ArchitectureError, match=cause):
        SPACE.index(text)


@pytest.mark.parametrize("index", [-1, 15_625])
def test_a_bad_index_is_refused(index):
    with pytest.raises(ArchitectureError, match="out of range"):
        SPACE.arch(index)


def _pair(index):
    own = perturbed(SPACE.build(SPACE.arch(index), SMALL).double())
    return own, copy_weights(own, textbook_network(SPACE.arch(index), 5, 4, 1).double())


@given(INDICES)
@example(CONVOLUTION_OF_ZEROS)
@example(ALL_NONE)
@example(ALL_POOLS)
def test_outputs_and_gradients_are_the_textbook_network_s(index):
    own, textbook = _pair(index)
    images = torch.randn(3, 3, 16, 16, dtype=torch.float64)
    outputs = [model(images) for model in (own, textbook)]
    torch.testing.assert_close(*outputs, rtol=1e-9, atol=1e-9)
    for output in outputs:
        output.square().sum().backward()
    for ours, theirs in zip(own.parameters(), textbook.parameters(), strict=True):
        gradient = torch.zeros_like(ours) if ours.grad is None else ours.grad
        torch.testing.assert_close(gradient.reshape(theirs.shape), theirs.grad, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("side", [4, 16])
def test_pooling_and_its_gradient(side, device):
    plain, weights = torch.randn(2, 3, 5, side, side, dtype=torch.float64)
    fast = plain.to(device, torch.float32, memory_format=torch.channels_last).requires_grad_()
    outputs = average_pool(fast).cpu().double(), nn.AvgPool2d(3, 1, 1, count_include_pad=False)(plain.requires_grad_())
    (sum(outputs) * weights).sum().backward()
    torch.testing.assert_close(*outputs, rtol=0, atol=2e-3)
    torch.testing.assert_close(fast.grad.cpu().double(), plain.grad, rtol=0, atol=2e-3)


@given(INDICES)
@example(ALL_NONE)
def test_connected_means_that_the_output_depends_on_the_input(index):
    model = _pair(index)[1].eval()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.constant_(module.bias, 3.0)  # keeps the ReLUs open
    first, second = model(torch.randn(2, 3, 16, 16, dtype=torch.float64))
    assert SPACE.is_connected(SPACE.arch(index)) == (not torch.allclose(first, second, rtol=0, atol=1e-13))


@given(INDICES)
def test_sizes_are_those_of_the_built_network(index):
    own, textbook = _pair(index)
    macs = []
    for module in textbook.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            module.register_forward_hook(
                lambda m, _, y: macs.append(y.numel() * (m.weight[0].numel() + (m.bias is not None)))
            )
    textbook(torch.randn(1, 3, 16, 16, dtype=torch.float64))
    assert SPACE.size(SPACE.arch(index), SMALL) == (sum(p.numel() for p in own.parameters()), sum(macs))


def test_sizes_and_order_match_the_benchmark_table(real_benchmark):
    with (real_benchmark / "table.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == len(SPACE)
    for index, row in enumerate(rows):
        size = SPACE.size(SPACE.arch(index), NetworkShape())
        assert (SPACE.arch(index), size.parameters) == (row["arch"], int(row["params"]))
        assert size.macs / 1e6 == pytest.approx(float(row["macs_m"]), abs=0.006)


def test_cells_of_one_formula_compute_the_same():
    def output(arch):
        block = CellBlock(Cell.parse(arch), 2).double().eval()
        for module in block.modules():
            if isinstance(module, nn.Conv2d | nn.Linear):  # alike on every edge, so that places do not matter
                module.weight.data = torch.arange(module.weight.numel()).double().cos().view_as(module.weight)
        return block(torch.arange(32.0).double().sin().view(1, 2, 4, 4))

    firsts = {}
    archs = [SPACE.arch(index) for index in range(0, len(SPACE), 40)]
    for arch in archs:
        first = firsts.setdefault(SPACE.formula(arch), arch)
        if first != arch:
            torch.testing.assert_close(output(arch), output(first))
    assert len(firsts) < 0.8 * len(archs)


def test_a_formula_tells_a_convolution_that_is_used_twice_from_two():
    once = "|nor_conv_3x3~0|+|none~0|skip_connect~1|+|none~0|skip_connect~1|skip_connect~2|"
    two = "|nor_conv_3x3~0|+|nor_conv_3x3~0|none~1|+|none~0|skip_connect~1|skip_connect~2|"
    moved = "|none~0|+|nor_conv_3x3~0|none~1|+|nor_conv_3x3~0|avg_pool_3x3~1|skip_connect~2|"
    assert SPACE.formula(once) != SPACE.formula(two) == SPACE.formula(moved)
