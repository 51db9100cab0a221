"""ZiCo, SWAP, NEAR, MeCo and TE-NAS's procedure against their definitions, written with hooks in float64."""

import math

import numpy as np
import pytest
import scipy.stats
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations

from benchmarks.textbook import copy_weights, textbook_network
from gene_nas.errors import UserError
from gene_nas.metrics.baselines.meco import smallest_eigenvalues
from gene_nas.metrics.baselines.near import effective_ranks
from gene_nas.metrics.baselines.swap import unit_patterns
from gene_nas.metrics.baselines.te_nas import crops, thin_network, to_fan_out
from gene_nas.metrics.baselines.zico import gradient_consistency
from gene_nas.metrics.metric import Candidate, kaiming
from gene_nas.spec.presets import preset_recipe
from gene_nas.tasks.images.task import ImageTask
from search_spaces import NasBench201, NatsSize, NetworkShape, NumberedSpace
from search_spaces.mlp.network import SoftThresholds
from tests.metrics.models import Lambda, TextModel, cnn, text
from tests.metrics.test_own_models import SEQUENCE_MODELS

WITH_DEAD_EDGE = "|nor_conv_3x3~0|+|nor_conv_1x1~0|avg_pool_3x3~1|+|nor_conv_1x1~0|skip_connect~1|none~2|"
WEIGHTED = nn.Conv1d | nn.Conv2d | nn.Linear | nn.BatchNorm1d | nn.BatchNorm2d | nn.LayerNorm


def cell():
    """Its second stage has as many channels as pixels in a row, so only their strides tell the two apart."""
    plain = textbook_network(WITH_DEAD_EDGE, 3, 4, 1).double()
    shape = NetworkShape(classes=3, channels=4, cells_per_stage=1, literal=True)
    return plain, copy_weights(plain, NasBench201().build(WITH_DEAD_EDGE, shape).double()), (3, 16, 16)


def twice(*layers, shape):
    model = nn.Sequential(*layers).double()
    return model, model, shape


def by_hand():
    plain, _, shape = twice(nn.Linear(5, 40), nn.ReLU(), nn.Linear(40, 3), shape=(5,))
    own = Lambda(
        lambda m, x: torch.addmm(m.p[2].bias, F.linear(x, m.p[0].weight, m.p[0].bias).clamp(min=0), m.p[2].weight.T),
        p=plain,
    )
    return plain, own, shape


MODELS = {
    "cell": cell,
    "cnn": lambda: twice(*cnn(activation=lambda: nn.ReLU(inplace=True)), shape=(3, 6, 6)),
    "sound": lambda: twice(
        nn.Conv1d(2, 7, 3), nn.ReLU(), nn.MaxPool1d(2), nn.Flatten(), nn.Linear(70, 6), nn.BatchNorm1d(6), nn.ReLU(),
        nn.Linear(6, 3), shape=(2, 22),
    ),
    "tokens": lambda: twice(nn.Linear(3, 4), nn.LayerNorm(4), nn.ReLU(), nn.Flatten(), nn.Linear(36, 3), shape=(9, 3)),
    "by hand": by_hand,
}  # fmt: skip


def outputs(model, inputs, kinds):
    """Each layer's output as positions by channels."""
    seen, is_last = [], any(isinstance(module, nn.LayerNorm) for module in model.modules())

    def keep(module, _, output):
        seen.append((output if is_last else output.movedim(1, -1)).flatten(0, -2).detach().numpy().copy())

    hooks = [module.register_forward_hook(keep) for module in model.modules() if isinstance(module, kinds)]
    model(inputs)
    for hook in hooks:
        hook.remove()
    return seen


def textbook_zico(model, inputs, labels, weights):
    batches = []
    for x, y in zip(inputs.chunk(2), labels.chunk(2), strict=True):
        batches.append(torch.autograd.grad(F.cross_entropy(model(x), y), weights, materialize_grads=True))
    total = 0
    for layer in map(np.array, zip(*batches, strict=True)):
        varies = layer.std(0) > 0
        total += math.log((abs(layer).mean(0)[varies] / layer.std(0)[varies]).sum()) if varies.any() else 0
    return total


@pytest.mark.parametrize("name", MODELS)
def test_zico(name):
    plain, own, shape = MODELS[name]()
    inputs, labels = torch.randn(12, *shape).double(), torch.randint(3, (12,))
    weights = [module.weight for module in plain.modules() if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Linear)]
    assert gradient_consistency(own, inputs, labels) == pytest.approx(textbook_zico(plain, inputs, labels, weights))


@pytest.mark.parametrize("name", MODELS)
def test_swap(name):
    plain, own, shape = MODELS[name]()
    inputs = torch.randn(16, *shape).double()
    units = np.concatenate([each.reshape(16, -1) > 0 for each in outputs(plain, inputs, nn.ReLU)], 1)
    assert unit_patterns(own, inputs) == len({tuple(unit) for unit in units.T})


@pytest.mark.parametrize("name", MODELS)
def test_near(name):
    plain, own, shape = MODELS[name]()
    inputs, expected = torch.randn(64, *shape).double(), 0
    for first, second in zip(*(outputs(plain, batch, WEIGHTED | nn.ReLU) for batch in inputs.chunk(2)), strict=True):
        width = first.shape[1]
        square = np.concatenate([first, second])[max(len(first) - width, 0) // 3 :][:width]
        expected += math.exp(scipy.stats.entropy(np.linalg.svd(square, compute_uv=False))) if square.any() else 0
    assert effective_ranks(own, lambda size: inputs[:size]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["cell", "cnn", "sound", "tokens"])
def test_meco(name):
    plain, own, shape = MODELS[name]()
    sample = torch.randn(1, *shape).double()
    measured = smallest_eigenvalues(own, sample)
    for module in plain.modules():
        module.training = not isinstance(module, nn.BatchNorm1d)
    layers = outputs(plain, sample, WEIGHTED | nn.ReLU)
    expected = sum(np.linalg.eigvalsh(np.nan_to_num(np.corrcoef(each.T)))[0] for each in layers if len(each) > 1)
    assert measured == pytest.approx(expected) and expected > 0.01


def test_a_pooling_that_float32_writes_as_a_convolution_is_no_layer():
    _, model, shape = cell()
    inputs = torch.randn(32, *shape)

    def scores(x):
        return effective_ranks(model.to(x.dtype), lambda _: x), smallest_eigenvalues(model, x[:1])

    assert scores(inputs.double()) == pytest.approx(scores(inputs), rel=1e-3)


def test_zico_counts_the_matrices_of_recurrent_layers_and_attention():
    model = Lambda(
        lambda m, x: m.attention(*[m.lstm(x)[0]] * 3)[0].mean(1),
        lstm=nn.LSTM(2, 3, 2, batch_first=True),
        attention=nn.MultiheadAttention(3, 1, batch_first=True),
    ).double()
    inputs, labels = torch.randn(8, 5, 2).double(), torch.randint(3, (8,))
    expected = textbook_zico(model, inputs, labels, [each for each in model.parameters() if each.ndim == 2])
    assert gradient_consistency(model, inputs, labels) == pytest.approx(expected)


def test_a_computed_weight_counts_as_it_is_applied():
    inputs, labels = torch.randn(8, 3, 4, 4).double(), torch.randint(3, (8,))
    plain, computed = (cnn(wrap=wrap).double() for wrap in (lambda layer: layer, parametrizations.weight_norm))
    expected = gradient_consistency(plain, inputs, labels)
    assert gradient_consistency(computed, inputs, labels) == pytest.approx(expected, rel=1e-4)
    assert effective_ranks(computed, lambda _: inputs) == pytest.approx(effective_ranks(plain, lambda _: inputs))


@pytest.mark.parametrize("name", ["text", "lstm", "gru", "packed", "cell"])
def test_the_scores_of_sequence_models_are_finite_and_grow_with_the_width(name):
    inputs, build = (text(32, 40), TextModel) if name == "text" else (torch.randn(32, 6, 3), SEQUENCE_MODELS[name])

    def loss(output, _):
        return (output["logits"] if name == "text" else output[0]).square().mean()

    for score in (
        lambda model: gradient_consistency(model, inputs, torch.zeros(32), loss),
        lambda model: effective_ranks(model, lambda _: inputs),
    ):
        assert 0 < score(build(4)) < score(build(32)) < math.inf


def test_outputs_that_overflow_give_no_score():
    model, inputs = nn.Sequential(nn.Conv1d(1, 2, 1), nn.ReLU()), torch.full((1, 1, 5), math.inf)
    assert math.isnan(effective_ranks(model, lambda _: inputs)) and math.isnan(smallest_eigenvalues(model, inputs))


ROWS, LABELS = torch.arange(8.0).view(4, 2), torch.tensor([0, 1, 0, 1])
UNDEFINED = {
    "trains none": lambda: gradient_consistency(nn.BatchNorm1d(2), ROWS, LABELS),
    "only one sample": lambda: gradient_consistency(nn.Linear(2, 2), ROWS[:1], LABELS[:1]),
    "no activation": lambda: unit_patterns(nn.Linear(2, 2), ROWS),
    "has neither": lambda: effective_ranks(nn.Flatten(), lambda _: ROWS),
    "pixels or tokens": lambda: smallest_eigenvalues(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), ROWS[:1]),
    "no layer has several": lambda: smallest_eigenvalues(
        nn.Sequential(SoftThresholds(8, 100), nn.Linear(18, 2)), ROWS[:1]
    ),
}


@pytest.mark.parametrize("cause", UNDEFINED)
def test_a_score_that_is_not_defined_names_the_cause(cause):
    with pytest.raises(UserError, match=cause):
        UNDEFINED[cause]()


def test_te_nas_has_fan_out_weights():
    kaiming(layer := nn.Conv2d(20, 180, 3), "fan_in")
    assert to_fan_out(layer).weight.std().item() == pytest.approx(math.sqrt(2 / (180 * 9)), rel=0.02)


def test_te_nas_crops_one_channel_of_each_image_in_turn():
    images = torch.arange(7 * 3 * 5 * 4).view(7, 3, 5, 4)
    squares = crops(images, seed=0)
    corners = squares[:, 0, 0, 0]
    assert (squares[:, 0] - corners[:, None, None] == images[0, 0, :3, :3]).all()
    assert (corners // 60).tolist() == [number % 7 for number in range(3000)]
    assert set(corners.tolist()) == set(images[..., :3, :2].flatten().tolist())


def test_te_nas_counts_in_one_cell_with_no_stem_or_in_all_blocks_if_they_differ(digits):
    def thin(space, arch):
        recipe = preset_recipe("smoke", "digits")
        candidate = Candidate(NumberedSpace(space), arch, ImageTask(digits), recipe, recipe, 0, torch.device("cpu"))
        return thin_network(candidate, torch.randn(2, 3, 32, 32))

    model, channels = thin(NasBench201(), "|nor_conv_3x3~0|+|none~0|none~1|+|skip_connect~0|skip_connect~1|none~2|")
    (weight,), x = [each for each in model.parameters() if each.ndim > 1], torch.randn(9, 1, 3, 3)
    total = x + nn.BatchNorm2d(1)(F.conv2d(x.relu(), weight, padding=1))
    torch.testing.assert_close(model(x), nn.BatchNorm2d(1)(total).relu())
    model, width = thin(NatsSize(), "16:8:8:8:8")
    assert (channels, width, len(model)) == (1, 16, 6)
