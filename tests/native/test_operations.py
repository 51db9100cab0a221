"""The compiled operations against torch's in float64."""

import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from gene_nas.native import library
from gene_nas.native.convolution import conv2d, linear, method_for
from gene_nas.native.library import LANES, SWITCH
from gene_nas.native.normalisation import Normalisation, batch_norm
from gene_nas.native.sums import avg_pool2d


def images(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


def assert_near(actual, expected, tolerance=1e-5):
    for found, true in zip(actual, expected, strict=True):
        assert found.shape == true.shape
        assert (found - true).abs().max() <= tolerance * true.abs().max()


def with_gradients(function, tensors, dtype, order=1):
    tensors = [tensor.detach().to(dtype).requires_grad_() for tensor in tensors]
    output = function(*tensors)
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(dtype)
    gradients = torch.autograd.grad(output, tensors, weights, create_graph=order == 2)
    if order == 2:
        gradients = torch.autograd.grad(sum(each.square().sum() for each in gradients), tensors[:2])
    return output, *gradients


def assert_agrees(ours, theirs, *tensors, order=1, tolerance=1e-5):
    expected = with_gradients(theirs, tensors, torch.float64, order)
    assert_near(with_gradients(ours, tensors, torch.float32, order), expected, tolerance)


def random_convolution(seed, depthwise):
    draw = random.Random(seed)
    inputs, samples = LANES * draw.choice([1, 2, 3, 5, 8, 11, 17]), draw.choice([1, 2, 5, 11])
    if depthwise:
        size = draw.randint(1, 7)
        options = {"stride": draw.randint(1, 3), "padding": draw.randrange(size), "groups": inputs}
        sides = [max(1, size - 2 * options["padding"]) + draw.choice([0, 1, 4, 9]) for _ in "hw"]
        weight = torch.randn(inputs, 1, size, size)
    else:
        size = draw.choice([1, 3, 3])
        options = {"stride": 1, "padding": draw.choice([size // 2, (size // 2,) * 2, "same"]), "groups": 1}
        sides = [draw.choice([3, 4, 7, 8, 10, 13, 27]) for _ in "hw"]
        weight = torch.randn(LANES * draw.randint(1, 5), inputs, size, size)
    weight = weight.contiguous(memory_format=draw.choice([torch.contiguous_format, torch.channels_last]))
    return [images(samples, inputs, *sides), weight, torch.randn(len(weight))][: draw.choice([2, 3])], options


@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.parametrize("seed", range(30))
def test_convolutions_and_their_gradients_agree_with_torch(calls, seed, depthwise):
    tensors, options = random_convolution(seed, depthwise)
    assert_agrees(partial(conv2d, **options), partial(F.conv2d, **options), *tensors)
    assert len(calls) == 2


@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_each_sample_gets_its_own_weight_gradient(calls, seed, depthwise):
    (x, weight, *_), options = random_convolution(seed, depthwise)
    method = method_for(x, weight, None, options["stride"], options["padding"], 1, options["groups"])
    exact = weight.double().requires_grad_()
    outputs = F.conv2d(x.double(), exact, **options)
    g = images(*outputs.shape)
    expected = [torch.autograd.grad(outputs[i], exact, g[i].double(), retain_graph=True)[0] for i in range(len(x))]
    assert_near(method.backward(g, x, weight, False, len(x))[1].split(len(weight)), expected)
    if not depthwise:
        assert_near(method.moments(g, x), (sum(expected), torch.stack(expected).flatten(1).square().sum(1)))


@pytest.mark.parametrize("shape", [(1, 1, 1, 5), (3, 3, 5, 7), (2, 2, 33, 1), (70, 5, 1, 1), (9, 1, 31, 17)])
@pytest.mark.parametrize("mean", [0, 100])
def test_batch_norm_and_its_running_statistics_agree_with_torch(calls, shape, mean):
    channels = shape[1] * LANES
    running = {dtype: torch.ones(2, channels, dtype=dtype) for dtype in (torch.float32, torch.float64)}

    def norm(function, x, scale, shift):
        return function(x, *running[x.dtype], scale, shift, True, 0.3, 1e-3)

    tensors = images(shape[0], channels, *shape[2:]) + mean, torch.randn(channels), torch.randn(channels)
    assert_agrees(partial(norm, batch_norm), partial(norm, F.batch_norm), *tensors, tolerance=1e-4 if mean else 1e-5)
    assert_near(*running.values())
    assert calls == ["normalise", "normalise_backward"]


@pytest.mark.parametrize("order", [1, 2])
def test_instance_norm_agrees_with_torch(calls, order):
    def ours(x, scale, shift):
        return Normalisation.apply(x, scale.expand(3, -1), shift.expand(3, -1), 1e-5, (None, None), 0.0)

    tensors = images(3, LANES, 7, 9), torch.randn(LANES), torch.randn(LANES)
    assert_agrees(ours, lambda x, scale, shift: F.instance_norm(x, None, None, scale, shift), *tensors, order=order)


@pytest.mark.parametrize("depthwise", [False, True])
def test_a_convolution_can_be_differentiated_twice(calls, depthwise):
    tensors, options = random_convolution(3, depthwise)
    assert_agrees(partial(conv2d, **options), partial(F.conv2d, **options), *tensors, order=2)
    assert calls


def test_batch_norm_can_be_differentiated_twice(calls):
    ours, theirs = (lambda x, w, b, f=f: f(x, None, None, w, b, True) for f in (batch_norm, F.batch_norm))
    assert_agrees(ours, theirs, images(3, LANES, 4, 5), torch.randn(LANES), torch.randn(LANES), order=2)
    assert calls


def test_batched_output_gradients_take_torch(calls):
    x, weight, scale = images(2, LANES, 4, 4).requires_grad_(), torch.randn(LANES, LANES, 3, 3), torch.randn(LANES)
    g = torch.randn(3, *x.shape)
    ours, theirs = (
        torch.autograd.grad(
            norm(convolve(x, weight, padding=1), None, None, scale, scale, True), x, g, is_grads_batched=True
        )
        for convolve, norm in ((conv2d, batch_norm), (F.conv2d, F.batch_norm))
    )
    assert_near(ours, theirs)
    assert calls == ["convolve", "normalise"]


def test_an_infinite_input_is_not_hidden(calls):
    x, ones = images(2, LANES, 4, 4), torch.ones(LANES)
    x[0, 0, 1, 1] = torch.inf
    assert not conv2d(x, torch.randn(LANES, LANES, 3, 3), padding=1)[0, :, :3, :3].isfinite().any()
    assert batch_norm(x, None, None, ones, ones, True)[:, 0].isnan().all()
    assert len(calls) == 2


def dual(convolve, x, weight):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(convolve(forward_ad.make_dual(x, x), weight)).tangent


def counted(convolve, x, weight):
    with FlopCounterMode(display=False) as counter:
        convolve(x, weight)
    return torch.tensor(counter.get_total_flops())


UNUSUAL = {
    "autocast": lambda f, x, w: torch.autocast("cpu")(f)(x, w),
    "float64": lambda f, x, w: f(x.double(), w.double()),
    "a slice": lambda f, x, w: f(x[:, :, 1:], w),
    "no batch": lambda f, x, w: f(x[0], w),
    "no samples": lambda f, x, w: f(x[:0], w),
    "odd channels": lambda f, x, w: f(x, w[:3]),
    "dilation": lambda f, x, w: f(x, w, dilation=2),
    "unequal strides": lambda f, x, w: f(x, w, stride=(1, 2)),
    "two groups": lambda f, x, w: f(x, w[:, : LANES // 2], groups=2),
    "strided bias": lambda f, x, w: f(x, w, w[:, 0, 0, 0]),
    "vmap": lambda f, x, w: torch.vmap(f, (None, 0))(x, w[None]),
    "checkpoint": lambda f, x, w: checkpoint(f, x, w, use_reentrant=False),
    "forward mode": dual,
    "dispatch mode": counted,
}


@pytest.mark.parametrize("case", UNUSUAL.values(), ids=UNUSUAL)
def test_what_is_unusual_takes_torch(calls, case):
    x, weight = images(2, LANES, 8, 8), torch.randn(LANES, LANES, 3, 3, requires_grad=True)
    assert torch.equal(*(case(partial(convolve, padding=1), x, weight) for convolve in (conv2d, F.conv2d)))
    assert not calls
    conv2d(x, weight, padding=1)
    assert calls


def test_the_switch_and_several_threads_take_torch(calls, monkeypatch):
    x, weight = images(2, LANES, 8, 8), torch.randn(LANES, LANES, 3, 3)
    with monkeypatch.context() as patch:
        patch.setenv(SWITCH, "0")
        conv2d(x, weight, padding=1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    conv2d(x, weight, padding=1)
    assert not calls


def test_wrong_shapes_get_the_errors_of_torch(calls):
    x, weight, short = images(2, LANES, 8, 8), torch.randn(LANES, LANES, 3, 3), torch.ones(3)
    with pytest.raises(RuntimeError, match="channels"):
        conv2d(x, weight.repeat(1, 2, 1, 1), padding=1)
    with pytest.raises(RuntimeError, match="bias"):
        conv2d(x, weight, short, padding=1)
    with pytest.raises(RuntimeError, match="should contain"):
        batch_norm(x, None, None, short, short, True)
    with pytest.raises(ValueError, match="more than 1 value"):
        batch_norm(images(1, LANES, 1, 1), None, None, torch.ones(LANES), torch.ones(LANES), True)


@pytest.mark.slow
def test_sixteen_lanes_agree_with_torch(calls, wide_library, monkeypatch):
    monkeypatch.setattr(library, "library", lambda: wide_library)
    x, vectors = images(5, 176, 7, 11), torch.randn(2, 176)
    for weight, groups in ((torch.randn(48, 176, 3, 3), 1), (torch.randn(176, 1, 3, 3), 176)):
        assert_agrees(*(partial(f, padding=1, groups=groups) for f in (conv2d, F.conv2d)), x, weight)
    assert_agrees(*(lambda x, w, b, f=f: f(x, None, None, w, b, True) for f in (batch_norm, F.batch_norm)), x, *vectors)
    assert len(calls) == 6


@pytest.mark.parametrize("side", [3, 4, 9])
@pytest.mark.parametrize(("size", "groups"), [(5, 2 * LANES), (1, 1), (3, 1)])
def test_a_convolution_in_the_default_layout_keeps_it(calls, size, groups, side):
    channels = 2 * LANES
    tensors = torch.randn(3, channels, 8, side), torch.randn(channels, channels // groups, size, size)
    options = {"padding": size // 2, "groups": groups}
    assert_agrees(partial(conv2d, **options), partial(F.conv2d, **options), *tensors)
    assert conv2d(*tensors, **options).is_contiguous()
    assert "transpose" in calls


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("sides", [(1, 1), (1, 5), (2, 2), (7, 3), (9, 40)])
def test_pooling_agrees_with_torch(calls, sides, order):
    ours, theirs = (
        lambda x, w, pool=pool: pool(x * w, 3, 1, 1, count_include_pad=False).square()
        for pool in (avg_pool2d, F.avg_pool2d)
    )
    assert_agrees(ours, theirs, images(2, 2 * LANES, *sides), images(2, 2 * LANES, *sides), order=order)
    assert "sum_terms" in calls


def test_other_poolings_take_torch(calls):
    x = images(2, LANES, 6, 6)
    for options in ((2,), (3, 1, 1), (3, 2, 1, False, False), (3, 1, 1, False, False, 2)):
        assert torch.equal(avg_pool2d(x, *options), F.avg_pool2d(x, *options))
    assert not calls


def test_a_linear_layer_on_pixels_agrees_with_torch(calls):
    assert_agrees(linear, F.linear, torch.randn(3, 5, 7, LANES), torch.randn(3 * LANES, LANES), torch.randn(3 * LANES))
    assert calls == ["convolve", "convolve"]


@pytest.mark.parametrize(("size", "groups"), [(1, 1), (3, 1), (5, 32)])
def test_channels_last_weights_give_the_layout_that_torch_does(calls, size, groups):
    x = torch.randn(8, 32, 24, 24)
    weight = torch.randn(32, 32 // groups, size, size).to(memory_format=torch.channels_last)
    options = {"padding": size // 2, "groups": groups}
    assert conv2d(x, weight, **options).stride() == F.conv2d(x, weight, **options).stride()
