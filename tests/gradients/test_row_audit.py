"""A model gets whole batches only if no data could make it mix them."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.textbook import textbook_network
from gene_nas import gradient_moments
from gene_nas.gradients.batch_objective import BatchObjective
from gene_nas.gradients.isolation import measuring
from gene_nas.theory import loss_tangent_kernel
from search_spaces import NasBench201, NetworkShape
from tests.gradients.blocks import Block
from tests.oracle import assert_moments_match, kernel

EVERY_OPERATION = "|nor_conv_3x3~0|+|none~0|avg_pool_3x3~1|+|skip_connect~0|nor_conv_1x1~1|avg_pool_3x3~2|"


def masked_mean(m, t):
    hidden = m.table(t)
    return m.head(hidden.mean(1)), (hidden.square().sum(-1) * (t > 0)).sum() / (t > 0).sum()


def imputed(m, t):
    x = t.double().masked_fill(t == 0, torch.nan)
    return m.head(torch.where(x.isnan(), x.nanmean(0).nan_to_num(), x)[:, -4:] / 9)


def regrouped(m, t):
    order = torch.cat([torch.where(t[:, -1] > 0)[0], torch.where(t[:, -1] == 0)[0]])
    outputs = m.head(m.table(t).mean(1)[order])
    return torch.zeros_like(outputs).index_copy(0, order, outputs)


def first_row_s_mask(m, t):
    return m.head((m.table(t) * (t > 0)[:1, :, None]).mean(1))


MIXERS = {
    "own loss": (lambda m, t: F.cross_entropy(m.head(m.table(t)).mT, t, ignore_index=0), lambda y, t: y),
    "masked mean": (masked_mean, lambda y, t: F.cross_entropy(y[0], t) + y[1]),
    "imputed": (imputed, F.cross_entropy),
    "first length": (lambda m, t: m.head(m.table(t[:, : (t > 0).sum(1)[0]]).mean(1)), F.cross_entropy),
    "regrouped": (regrouped, F.cross_entropy),
    "first mask": (first_row_s_mask, F.cross_entropy),
    "negative dimension": (lambda m, t: m.head(m.table(t).mean(1) / (t > 0).double().mean((-2, -1))), F.cross_entropy),
}


def tokens():
    """The second set is padded in rows that the check does not read."""
    full = torch.randint(1, 9, (8, 6))
    padded = full.clone()
    padded[1, 2:] = padded[5, 4:] = 0
    return full, padded, padded.roll(-1, 0)


def text_model(run):
    return Block(run, table=nn.Embedding(9, 4), head=nn.Linear(4, 9)).double()


@pytest.mark.parametrize("name", MIXERS)
def test_a_batch_that_only_padding_mixes(name):
    run, loss_fn = MIXERS[name]
    model, targets = text_model(run), torch.randint(9, (8,))
    for inputs in tokens():
        expected = kernel(model, inputs, targets, loss_fn)
        if name == "own loss":  # each text counts by its number of labels, as it does in the batch
            labels = (inputs > 0).sum(1).double()
            expected *= labels.outer(labels) / labels.mean() ** 2
        assert_moments_match(gradient_moments(model, inputs, targets, loss_fn), expected)
        torch.testing.assert_close(loss_tangent_kernel(model, (inputs, targets), loss_fn=loss_fn), expected)


def test_a_loss_that_reads_what_the_model_put_aside():
    kept = {}

    def run(m, t):
        kept.update(hidden=m.table(t), mask=t > 0)
        return m.head(kept["hidden"].mean(1))

    def loss_fn(outputs, targets):
        return F.cross_entropy(outputs, targets) + (kept["hidden"].sum(-1) * kept["mask"]).sum() / kept["mask"].sum()

    model, inputs, targets = text_model(run), tokens()[1], torch.randint(9, (8,))
    assert_moments_match(gradient_moments(model, inputs, targets, loss_fn), kernel(model, inputs, targets, loss_fn))


def searched_style(m, x):
    x = m.stem(x)
    x = F.max_pool2d(x, 3, 1, 1)
    x += x.mul(0.0) + torch.zeros_like(x) + x.new_zeros(x.shape)
    x = torch.cat([m.left(x), m.right(F.pad(x, (0, 1, 0, 1))[:, :, 1:, 1:])], dim=1) + x[:, :, ::2, ::2].mul(0.0)
    x = sum([x, x * x.mean((2, 3), keepdim=True).sigmoid(), 1 - x.chunk(2, 1)[0].repeat(1, 2, 1, 1)])
    x = F.adaptive_avg_pool2d(x, 1)
    return m.head(x.view(x.size(0), -1))


def searched():
    stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout())
    return Block(
        searched_style, stem=stem, left=nn.Conv2d(4, 2, 1, 2), right=nn.Conv2d(4, 2, 1, 2), head=nn.Linear(4, 3)
    )


def own(**options):
    return NasBench201().build(EVERY_OPERATION, NetworkShape(channels=3, cells_per_stage=1, **options))


@pytest.mark.parametrize(
    "build", [searched, own, lambda: own(literal=True), lambda: textbook_network(EVERY_OPERATION, 3, 3, 1)]
)
def test_convolutional_networks_get_whole_batches(build, device):
    model, inputs, targets = build().to(device), torch.randn(4, 3, 32, 32).to(device), torch.randint(3, (4,)).to(device)
    with measuring(model, inputs.device):
        plan = BatchObjective(model, inputs, targets, None).gradients().plan
    assert plan.ruled and not plan.unruled
