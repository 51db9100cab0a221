import copy
import itertools
import random
from functools import partial

import numpy as np
import pandas
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler, TensorDataset

from gene_nas import DivergedError, GeneTracker, Task, gene_score


@pytest.fixture
def data():
    inputs = torch.randn(40, 5)
    return inputs, (inputs[:, 0] > 0).long()


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 2))


class Stream(IterableDataset):
    def __init__(self, data):
        self.data = data

    def __iter__(self):
        return zip(*self.data, strict=True)


def test_it_equals_a_loop_written_by_hand(data):
    """In full batches, so that the order of the samples does not matter."""
    model, inputs, targets = nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 2)).double(), *data

    def adam(parameters):
        first, *rest = parameters
        return torch.optim.Adam([{"params": [first], "lr": 0.01}, {"params": rest}], lr=0.05)

    found = gene_score(model, data, optimizer=adam, steps=30, schedule="every")
    optimiser = adam(model.parameters())
    tracker = GeneTracker(model, inputs.double(), targets, 40, optimizer=optimiser)
    for step in range(30):
        share = (step + 1) / 2 if step < 2 else (30 - step) / 28
        for group, lr in zip(optimiser.param_groups, (0.01, 0.05), strict=True):
            group["lr"] = lr * share
        tracker.step()
        optimiser.zero_grad()
        F.cross_entropy(model(inputs.double()), targets).backward()
        optimiser.step()
    assert vars(found) == pytest.approx(vars(tracker.score()), rel=1e-8)


@pytest.mark.parametrize(
    "form",
    [
        list,
        lambda data: (data[0].double().numpy(), data[1].int().numpy()),
        lambda data: (data[0].tolist(), data[1].tolist()),
        lambda data: (pandas.DataFrame(data[0].numpy()), pandas.Series(data[1].numpy())),
        lambda data: (data[0], data[1][:, None].float()),
        lambda data: (data[0], data[1].bool()),
        lambda data: TensorDataset(*data),
        lambda data: list(zip(*data, strict=True)),
        lambda data: DataLoader(TensorDataset(*data), 16, shuffle=True, drop_last=True),
        lambda data: {"input": data[0], "labels": data[1]},
        lambda data: [{"input": x, "label": int(y)} for x, y in zip(*data, strict=True)],
        Stream,
        lambda data: DataLoader(Stream(data), 16),
    ],
)
def test_every_form_of_the_data_gives_the_same_score(model, data, form):
    score = partial(gene_score, model, steps=4, batch_size=16, probe_size=12)
    assert score(form(data)) == score(data)


def test_a_loader_gives_its_batch_size_and_its_side_of_a_split(model, data):
    inputs, targets = data
    inputs[25:] = torch.nan
    loader = DataLoader(TensorDataset(inputs, targets), 8, sampler=SubsetRandomSampler(range(25)))
    assert gene_score(model, loader, epochs=2) == gene_score(model, (inputs[:25], targets[:25]), steps=8, batch_size=8)


def test_the_model_and_the_random_state_stay_and_only_the_seed_counts(model, data):
    class Noisy(TensorDataset):
        def __getitem__(self, i):
            x, y = super().__getitem__(i)
            return x + (random.random() + np.random.rand() + torch.rand(())) / 10, y

    def draws():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    state, before = copy.deepcopy(model.eval().state_dict()), draws()
    first = gene_score(model, Noisy(*data), steps=3)
    assert draws() == before and not model.training
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    Noisy(*data)[0]
    with torch.no_grad():
        assert gene_score(model, Noisy(*data), steps=3) == first != gene_score(model, Noisy(*data), steps=3, seed=1)


@pytest.mark.parametrize("freeze", [lambda model: model[1].eval(), lambda model: model.eval()[1].requires_grad_(False)])
def test_a_frozen_batch_norm_stays_frozen(model, data, freeze):
    modes = set()
    freeze(model).register_forward_hook(lambda layer, *_: modes.add(layer.training))
    gene_score(model, data, steps=2)
    assert modes == {False}


def test_regression_with_two_inputs_and_lazy_layers(data, device):
    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.LazyLinear(1)

        def forward(self, a, b):
            return self.layer(a - b)

    a, b = data[0], torch.randn(40, 5)
    score = partial(gene_score, Pair(), TensorDataset(a, b, (a - b)[:, :1]), loss_fn=F.mse_loss, device=device)
    assert score(steps=60, lr=0.05).train_loss < 0.01 < score(steps=1).train_loss


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_model_scores_as_its_source(data):
    model = nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 2))
    assert vars(gene_score(torch.jit.script(model), data, steps=3)) == pytest.approx(
        vars(gene_score(model, data, steps=3)), rel=1e-5
    )


@pytest.mark.parametrize("loss_fn", [lambda y, t: (y - t) ** 2, nn.MSELoss()])
def test_training_lowers_the_loss_that_is_measured(data, loss_fn):
    """Broadcasting does not change it."""
    score = partial(gene_score, nn.Linear(5, 1), (data[0], data[0].sum(1)), steps=5, seed=np.int64(1))
    assert vars(score(loss_fn=loss_fn)) == pytest.approx(vars(score(loss_fn=lambda y, t: F.mse_loss(y[:, 0], t))))


def test_closures_and_kept_activations_belong_to_the_copy(data):
    class Indirect(nn.Module):
        def __init__(self, a, b):
            super().__init__()
            self.a, self.b = a, b
            self.steps = [lambda x: self.a(x), torch.tanh, lambda x, layer=b: layer(x)]

        def forward(self, x):
            for step in self.steps:
                x = self.kept = step(x)
            return x

    plain = nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 2))
    model = Indirect(plain[0], plain[2])
    model(data[0])
    assert vars(gene_score(model, data, steps=5)) == pytest.approx(vars(gene_score(plain, data, steps=5)))
    assert all(parameter.grad is None for parameter in model.parameters())


def test_reports_change_nothing(model, data):
    seen = {}
    score = gene_score(model, data, steps=10, callback=seen.__setitem__)
    assert list(seen) == [3, 5, 8, 10]
    assert seen[10] == score == gene_score(model, data, steps=10)
    assert float(min(seen.values())) == min(each.gene for each in seen.values())


def test_divergence_is_an_error(data):
    with pytest.raises(DivergedError):
        gene_score(nn.Linear(5, 5), (data[0], data[0]), loss_fn=F.mse_loss, lr=1e6, steps=20)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": nn.Linear}, "nn.Module"),
        ({"model": nn.ReLU()}, "no trainable"),
        ({"data": torch.zeros(4, 5)}, "not a Tensor"),
        ({"data": TensorDataset(torch.zeros(4, 5))}, "no targets"),
        ({"data": (torch.zeros(4, 5), torch.zeros(3))}, "4 inputs and 3 targets"),
        ({"data": (torch.zeros(2, 5), ["cat", "dog"])}, "encode text and labels"),
        ({"data": []}, "number of samples"),
        ({"data": DataLoader([1, 2], batch_size=None)}, "batch_size"),
        ({"optimizer": torch.optim.SGD([torch.zeros(1)])}, "must be a function"),
        ({"optimizer": torch.optim.Adam, "lr": 0.1}, "its own"),
        ({"probe_size": 41}, "only 40 samples"),
        ({"steps": 0}, "steps"),
        ({"steps": 1, "epochs": 1}, "either epochs or steps"),
    ],
)
def test_a_mistake_is_named(model, data, change, cause):
    with pytest.raises(ValueError, match=cause):
        gene_score(**{"model": model, "data": data} | change)


def test_a_sorted_stream_scores_as_its_rows_do():
    inputs = torch.randn(12_000, 2)
    data = inputs, (torch.arange(12_000) >= 10_500).long()
    model = nn.Linear(2, 2)
    assert gene_score(model, Stream(data), steps=5) == gene_score(model, data, steps=5)


def test_an_endless_stream_is_refused_only_if_it_is_sorted(model, data, monkeypatch):
    class Endless(Stream):
        def __iter__(self):
            for number in itertools.count():
                yield data[0][number % 40], data[1][number % 40] if self.data else torch.tensor(number // 2500)

    monkeypatch.setattr("gene_nas.tasks.sources._MOST_STREAM_SAMPLES", 3000)
    assert gene_score(model, Endless(True), steps=2).gene > 0
    with pytest.raises(ValueError, match="sorted by their targets"):
        gene_score(model, Endless(False), steps=2)


@pytest.mark.parametrize(("size", "has_length"), [(400, False), (4000, True)])
def test_a_stream_that_does_not_fit_is_sampled_from_end_to_end(size, has_length, monkeypatch):
    class Sharded(IterableDataset):
        """Its first half has the classes 0 and 1 in turn, and its second half 2 and 3."""

        def __iter__(self):
            return ((torch.zeros(1), number % 2 + 2 * (number >= size / 2)) for number in range(size))

    if has_length:
        Sharded.__len__ = lambda self: size
    monkeypatch.setattr("gene_nas.tasks.sources._MOST_STREAM_SAMPLES", 100)
    assert Task(Sharded()).class_counts() == pytest.approx([25] * 4, abs=10)


def test_a_loader_s_workers_change_nothing(model, data):
    class Noisy(TensorDataset):
        def __getitem__(self, i):
            x, y = super().__getitem__(i)
            return x + (random.random() + np.random.rand() + torch.rand(())) / 10, y

    alone, helped = (gene_score(model, DataLoader(Noisy(*data), 16, num_workers=n), steps=4) for n in (0, 1))
    assert alone == helped


def test_the_default_optimiser_takes_sparse_gradients_and_late_ones():
    class Late(nn.Module):
        def __init__(self, sparse):
            super().__init__()
            torch.manual_seed(0)
            self.table, self.late = nn.Embedding(12, 3, sparse=sparse), nn.Parameter(torch.zeros(3))
            self.register_buffer("start", self.table.weight.detach().clone())

        def forward(self, ids):
            logits = self.table(ids).mean(1)
            return logits if torch.equal(self.table.weight, self.start) else logits + self.late

    data = torch.randint(12, (30, 6)), torch.arange(30) % 3
    plain = partial(torch.optim.SGD, lr=0.02, momentum=0.9, weight_decay=5e-4, nesterov=True)
    expected = gene_score(Late(False), data, steps=5, optimizer=plain)
    assert vars(gene_score(Late(True), data, steps=5)) == pytest.approx(vars(expected), rel=1e-5)


def test_a_nan_in_the_data_is_named_wherever_it_lies(model, data):
    data[0][17, 2] = torch.nan
    for probe_size in (2, 40):
        with pytest.raises(ValueError, match="inputs hold NaN"):
            gene_score(model, data, probe_size=probe_size)
