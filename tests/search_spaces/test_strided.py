"""Narrow strided 1x1 convolutions on channels-last images, whose gradients oneDNN gets wrong or crashes on."""

import copy

import pytest
import torch
from torch import nn

from gene_nas.metrics.metric import Candidate
from gene_nas.spec.presets import preset_recipe
from gene_nas.tasks.images.task import ImageTask
from search_spaces import Naap440, NumberedSpace
from search_spaces.strided import guard_strided_convolutions
from search_spaces.unit_network import build_unit
from search_spaces.units import Unit


def assert_has_the_plain_gradients(layer):
    x = torch.randn(32, 4, 32, 32).contiguous(memory_format=torch.channels_last).requires_grad_()
    bias = None if layer.bias is None else layer.bias.double()
    outputs = layer(x), torch.conv2d(x.double(), layer.weight.double(), bias, layer.stride)
    own, plain = (torch.autograd.grad(each.square().mean(), [x, *layer.parameters()]) for each in outputs)
    torch.testing.assert_close(own, plain)


def test_a_benchmark_s_unit_is_guarded():
    assert_has_the_plain_gradients(build_unit(Unit(4, 8, stride=2))[0])


def test_a_search_guards_the_networks_of_an_outsider_s_space(digits):
    class Outsiders(Naap440):
        def build(self, arch, shape):
            return nn.Sequential(nn.Conv2d(4, 8, 1, stride=2))

    space, recipe = NumberedSpace(Outsiders()), preset_recipe("smoke", "digits")
    candidate = Candidate(space, space.arch(0), ImageTask(digits), recipe, recipe, 0, torch.device("cpu"))
    assert_has_the_plain_gradients(candidate.network()[0])


@pytest.mark.parametrize("options", [{"stride": (1, 3)}, {"stride": 2, "groups": 2}, {"stride": 2, "padding": 1}])
def test_a_guarded_model_prints_computes_and_lays_out_the_same(options):
    plain = nn.Sequential(nn.Conv2d(4, 6, 1, **options))
    guard_strided_convolutions(guarded := copy.deepcopy(plain))
    x = torch.randn(2, 4, 7, 8)
    assert repr(guarded) == repr(plain)
    torch.testing.assert_close(guarded(x), plain(x), check_stride=True)
