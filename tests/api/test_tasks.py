"""Any task, space, score and sampler goes through the same stages, resume and training."""

import json
import random
from collections import Counter

import numpy as np
import pytest
import scipy.sparse
import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from gene_nas import Metric, Sampler, Score, Task, load_model, run_search, score_candidate, train_model
from gene_nas.search import winner as training


@pytest.fixture
def search(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(training, "export_program", lambda *_: b"")  # it is slow, and has its own tests
    return lambda *given, **options: run_search(*given, **{"workers": 1, "steps": 40, "out": "run"} | options)


@pytest.fixture
def rows():
    inputs = torch.randn(150, 4)
    return inputs, (inputs[:, 0] > 0).long()


def build(trial, task):
    layers, inputs = [nn.Flatten()], int(np.prod(task.input_shape))
    for number in range(trial.suggest_int("depth", 0, 2)):
        width = trial.suggest_int(f"width{number}", 4, 64, log=True)
        layers += nn.Linear(inputs, width), trial.suggest_categorical("activation", [nn.ReLU, nn.Tanh])()
        inputs = width
    model = nn.Sequential(*layers, nn.Linear(inputs, task.outputs))
    return model, torch.optim.AdamW(model.parameters(), trial.suggest_float("lr", 0.02, 0.05, log=True))


class Bag(nn.Module):
    def __init__(self, outputs, sparse=False):
        super().__init__()
        self.table = nn.Embedding(1000, outputs, sparse=sparse)

    def forward(self, ids):
        return self.table(ids).sum(1) / 10


def size(model, inputs, targets):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.slow
def test_a_regression_is_screened_limited_ranked_and_trained(search):
    inputs = torch.randn(200, 4)
    task = Task((inputs, 3 * inputs[:, 0] - inputs[:, 1]), loss_fn=nn.MSELoss())
    result = search(build, task, samples=6, screen=size, finalists=3, max_params=150)
    fates = Counter(trial.status for trial in result.trials)
    assert (fates["ok"], fates["screened"], fates["over_limit"] > 0) == (3, 3, True)
    admitted = sorted(trial.parameters for trial in result.trials if trial.status != "over_limit")
    assert sorted(trial.parameters for trial in result) == admitted[3:] and admitted[-1] <= 150
    assert result.best.score == result.summary["score"] == min(trial.score for trial in result)
    assert result.best.params == json.loads(result.best.arch) and result.best.gene > 0
    frame = result.to_dataframe()
    assert (frame.columns[0], len(frame), frame["depth"][0]) == (
        "score",
        len(result.trials),
        result.best.params["depth"],
    )
    assert search(build, task, screen=size, on_trial=pytest.fail) == result
    trained = train_model(result, out="trained")
    assert (
        trained.result["quality"]["value"] < 0.5 < 2.5 < trained.result["baselines"]["a constant prediction"]["value"]
    )
    torch.testing.assert_close(load_model("trained", build)(inputs), trained.model(inputs))


@pytest.mark.parametrize("form", [tuple, lambda pair: DataLoader(TensorDataset(*pair), 16)])
def test_token_ids_reach_the_model_as_they_are(search, form):
    ids = torch.randint(990, 994, (120, 3))
    task = Task(form((ids, ids[:, 0] * 0 + (ids.sum(1) > 2974))), optimizer=lambda p: torch.optim.Adam(p, 0.5))
    result = search({"bag": Bag}, task)
    assert result.best.beats_constant
    assert train_model(result, epochs=30, out="trained").result["accuracy"] > 80


def test_series_are_not_taken_for_images(search):
    series, seen = 1000 * np.random.default_rng(0).normal(size=(60, 2, 9)).astype(np.float32), []

    def spy(model, inputs, targets):
        seen.append(inputs)
        return size(model, inputs, targets)

    search(build, (series, np.arange(60) % 2), samples=2, screen=spy, finalists=1, steps=2)
    assert seen[0].shape[1:] == (2, 9) and np.isin(seen[0].numpy(), series).all()


@pytest.mark.parametrize("kind", ["rows", "images"])
@pytest.mark.parametrize("holdout", [None, 0.5])
def test_the_search_never_sees_what_train_tests_on(search, kind, holdout, monkeypatch):
    seen = set()

    class Spy(nn.Linear):
        def forward(self, x):
            x = x.flatten(1)
            if type(x) is torch.Tensor and not torch._C._functorch.is_batchedtensor(x):
                seen.update(tuple(row) for row in x.argsort(stable=True).tolist())  # whatever the normalisation
            return super().forward(x)

    values = np.random.default_rng(0).permuted(np.tile(np.arange(16, dtype=np.uint8), (80, 1)), axis=1)
    data = values.reshape(80, 4, 4) if kind == "images" else values.astype(np.float32), np.arange(80) % 2
    result = search({"spy": lambda classes: Spy(16, classes)}, data, augment=False)
    by_search, judge = set(seen), training.judge_model
    tested = set()

    def watched(*given, **named):
        seen.clear()
        figures = judge(*given, **named)
        tested.update(seen)
        return figures

    monkeypatch.setattr(training, "judge_model", watched)
    trained = train_model(result, epochs=1, holdout=holdout, out="trained").result
    assert (trained["test_samples"], len(tested), tested & by_search) == (16, 16, set())
    assert (trained["train_samples"], trained["seen_by_search"]) == (40 if holdout else 64, False)


def test_the_user_s_validation_set_is_used_as_it_is(search, rows):
    validation = rows[0][:30], 1 - rows[1][:30]
    with pytest.warns(UserWarning, match="No model does better than a constant"):
        result = search(build, Task(rows, validation=validation), samples=2)
    assert result.best.assessment["samples"] == 30 and result.best.measures["validation_accuracy"] < 0.2
    assert result.notices[0].startswith("No model does better")


def test_gene_needs_no_validation_split_and_a_metric_selects(search, rows):
    assert search(build, rows, samples=2, score="gene", out="gene").best.assessment is None
    result = search(build, rows, samples=3, metric="f1")
    assert result.summary["selected_by"] == "f1"
    assert result.best.score == max(trial.measures["validation_f1"] for trial in result)
    assert result.summary["baselines"].keys() == {"a constant prediction", "boosted trees"}


@pytest.mark.parametrize("score", [None, "gene"])
@pytest.mark.parametrize("loss_fn", [None, nn.MSELoss(), lambda y, t: F.nll_loss(y.log_softmax(1), t)])
def test_a_model_that_cannot_learn_never_wins(search, score, loss_fn):
    def dead(outputs):
        model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, outputs))
        nn.init.constant_(model[0].bias, -100)
        return model

    class Jumpy(nn.Linear):
        """It learns, and a parameter that does nothing makes its U_sgd vast."""

        def __init__(self, outputs):
            super().__init__(4, outputs)
            self.idle = nn.Parameter(torch.zeros(outputs))

        def forward(self, x):
            return super().forward(x) + 30 * (self.idle - self.idle.detach()) * x[:, 1:2].sign()

    inputs = torch.randn(200, 4)
    targets = inputs[:, :1] if isinstance(loss_fn, nn.MSELoss) else (inputs[:, 0] > 0).long()
    best, worst = search(
        {"dead": dead, "jumpy": Jumpy}, Task((inputs, targets), loss_fn=loss_fn), score=score, steps=80
    )
    assert (best.arch, best.beats_constant, worst.beats_constant, worst.gene < best.gene) == (
        "jumpy",
        True,
        False,
        True,
    )


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["random", "evolution", "tpe"])
def test_every_sampler_searches_choices_and_resumes_to_the_same(search, rows, sampler):
    generations = None if sampler == "random" else 3
    options, seen = {"sampler": sampler, "samples": 9, "generations": generations, "steps": 20, "max_params": 400}, []

    def interrupt(trial):
        seen.append(trial)
        if len(seen) == 5:
            raise KeyboardInterrupt

    whole = search(build, rows, **options, out="whole")
    with pytest.raises(KeyboardInterrupt):
        search(build, rows, **options, on_trial=interrupt)
    resumed = search(build, rows, steps=None)
    assert [(t.index, t.arch, t.score) for t in resumed.trials] == [(t.index, t.arch, t.score) for t in whole.trials]
    assert len({t.arch for t in whole.trials if t.status != "over_limit"}) == 9
    assert all(("width1" in t.params) == (t.params["depth"] == 2) for t in whole.trials)


@pytest.mark.parametrize("sampler", ["evolution", "tpe"])
def test_a_sampler_that_learns_closes_in_on_the_best(search, rows, sampler):
    class Distance(Metric):
        higher_is_better = False

        def measure(self, candidate):
            return abs(candidate.params["a"] - 0.8) + abs(candidate.params["b"] - 0.1)

    def point(trial):
        trial.suggest_float("a", 0, 1), trial.suggest_float("b", 0, 1)
        return nn.Linear(4, 2)

    population = 8 if sampler == "evolution" else None
    result = search(point, rows, samples=60, generations=6, population=population, sampler=sampler, score=Distance())
    first, last = (np.median([t.score for t in result if t.generation == each]) for each in (0, 5))
    assert last < first / 2


def test_a_small_space_is_used_up_and_only_drawn_models_are_built(search, rows):
    built = set()
    models = {f"m{i}": lambda classes, i=i: built.add(i) or nn.Linear(4, classes) for i in range(2916)}
    for _ in range(2):
        assert {trial.index for trial in search(models, rows, samples=3)} == built
    assert len(built) == 3
    assert (
        len(search(lambda trial: nn.Linear(4, 2, trial.suggest_categorical("bias", [True, False])), rows, out="two"))
        == 2
    )


class LargestLoss(Metric):
    higher_is_better, largest, steps = False, 0.0, 0

    def after_step(self, training):
        self.largest, self.steps = max(self.largest, training.losses[-1]), self.steps + 1

    def measure(self, candidate):
        return {self.name: self.largest, "steps_seen": self.steps}


def test_a_metric_watches_the_whole_of_a_halved_training(search, rows):
    result = search(build, rows, samples=4, score=LargestLoss(), halvings=1)
    assert [trial.measures["steps_seen"] for trial in result.trials] == [40, 40, 20, 20]
    assert result.best.score == result.best.measures["LargestLoss"] <= result[1].score
    assert score_candidate(result.best.params, build, rows, score=LargestLoss(), steps=40).score == result.best.score


def test_a_function_selects_by_the_trained_model_and_a_resume_notices_another(search, rows):
    def accuracy(model, inputs, targets):
        return (model(inputs).argmax(1) == targets).float().mean() - 1e-6 * size(model, inputs, targets)

    result = search(build, rows, samples=3, score=accuracy)
    assert result.best.score == pytest.approx(
        result.best.measures["validation_accuracy"] - 1e-6 * result.best.parameters
    )
    with pytest.raises(ValueError, match="give `score` again"):
        search(build, rows)
    search(build, rows, samples=2, score=lambda m, x, y: size(m, x, y), out="named")
    with pytest.raises(ValueError, match="has changed since"):
        search(build, rows, score=lambda m, x, y: -size(m, x, y), out="named")


def test_a_resume_notices_a_change_in_what_a_score_reads(search, rows):
    def signed(sign):
        return lambda model, inputs, targets: sign * size(model, inputs, targets)

    assert search(build, rows, samples=2, score=signed(1)) == search(build, rows, score=signed(1))
    with pytest.raises(ValueError, match="has changed since"):
        search(build, rows, score=signed(-1))


@pytest.mark.parametrize(("marked", "flip"), [("left or right", False), ("top or bottom", True)])
def test_images_are_mirrored_only_if_that_keeps_their_class(search, marked, flip):
    images, labels = np.random.RandomState(0).randint(0, 100, (100, 8, 8), np.uint8), np.arange(100) % 2
    images[labels == 0, :4] += 100
    images[labels == 1, 4:] += 100
    data = images.transpose(0, 2, 1) if marked == "left or right" else images, labels
    result = search({"linear": lambda classes: nn.Sequential(nn.Flatten(), nn.Linear(64, classes))}, data, lr=0.01)
    trained = train_model(result, epochs=3, out="trained")
    assert (result.best.measures["validation_accuracy"], trained.result["accuracy"]) == (1, 100)
    assert trained.settings["flip"] is flip


def test_a_model_without_gene_is_still_raced_by_validation(search, rows):
    class Checkpointed(nn.Linear):
        def forward(self, x):
            return torch.utils.checkpoint.checkpoint(super().forward, x.requires_grad_(), use_reentrant=True)

    models = {"checkpointed": lambda classes: Checkpointed(4, classes), "plain": lambda classes: nn.Linear(4, classes)}
    trials = {trial.arch: trial for trial in search(models, rows, halvings=1)}
    assert trials["checkpointed"].score == pytest.approx(trials["plain"].score)
    assert (trials["checkpointed"].gene, trials["plain"].gene > 0) == (None, True)
    assert "reentrant" in search(models, rows, score="gene", out="by-gene").failures[0].reason


@pytest.mark.slow
def test_a_resume_numbers_the_candidates_as_an_unbroken_search_does(search, rows):
    def interrupt(trial):
        raise KeyboardInterrupt

    whole = search(build, rows, samples=5, max_params=100, out="whole")
    assert max(t.index for t in whole.trials if t.status == "over_limit") > sorted(t.index for t in whole)[1]
    with pytest.raises(KeyboardInterrupt):
        search(build, rows, samples=5, max_params=100, on_trial=interrupt)
    resumed = search(build, rows)
    assert [(t.index, t.arch) for t in resumed.trials] == [(t.index, t.arch) for t in whole.trials]


def test_a_limit_on_what_should_be_high_is_refused(search, rows):
    with pytest.raises(ValueError, match="more validation_accuracy is better"):
        search(build, rows, limits={"validation_accuracy": 0.5})


def test_a_resume_notices_another_loss_or_optimiser(search, rows):
    def task(lr=0.05, smoothing=0.0):
        return Task(
            rows, loss_fn=nn.CrossEntropyLoss(label_smoothing=smoothing), optimizer=lambda p: torch.optim.Adam(p, lr)
        )

    models = {"linear": lambda classes: nn.Linear(4, classes)}
    assert search(models, task()) == search(models, task())
    for other, cause in ((task(lr=0.1), "another optimiser"), (task(smoothing=0.5), "another loss")):
        with pytest.raises(ValueError, match=cause):
            search(models, other)


@pytest.mark.slow
def test_limits_apply_to_any_measurement(search, rows):
    def depth(model, inputs, targets):
        return len(model)

    shallow = search(build, rows, samples=3, limits={depth: 2}, out="shallow")
    assert [trial.params["depth"] for trial in shallow] == [0] * 3
    free = search(build, rows, samples=4, score=Score({"parameters": 1, "gene": -1}), out="free")
    most = sorted(trial.gene for trial in free)[1]
    limited = search(build, rows, samples=4, score=Score({"parameters": 1, "gene": -1}), limits={"gene": most})
    assert [trial.arch for trial in limited] == [trial.arch for trial in free if trial.gene <= most]


def test_the_size_is_that_of_the_network_that_train_builds(search):
    with pytest.raises(ValueError, match="1,000 are over a limit"):
        search("nb201", samples=20, resolution=96, max_macs=45_000_000)
    small = search("nb201", cells=[0], score="flops", steps=None, out="small")
    assert small.best.macs == 3_912_330  # digits are trained at 16 pixels


def test_a_winner_that_is_slow_on_a_quiet_machine_gives_way(search, rows, monkeypatch):
    calls = Counter()

    def latency(model, inputs):
        calls[count := size(model, None, None)] += 1
        return 9.0 if calls[count] > 1 and sum(each > 1 for each in calls.values()) == 1 else 1.0

    monkeypatch.setattr("gene_nas.models.latency.measure_latency", latency)
    models = {str(width): lambda n, w=width: nn.Sequential(nn.Linear(4, w), nn.Linear(w, n)) for width in (2, 3, 4)}
    result = search(models, rows, score="params", steps=None, max_latency_ms=2)
    assert [(t.arch, t.status) for t in result.trials] == [("3", "ok"), ("2", "ok"), ("4", "over_limit")]
    assert result.best.measures["quiet_latency_ms"] == 1
    assert search(models, rows, steps=None).trials == result.trials


def test_a_latency_that_no_model_has_is_given_up_on_soon(search, rows, monkeypatch, caplog):
    monkeypatch.setattr("gene_nas.models.latency.measure_latency", lambda *_: 3.0)
    with pytest.raises(ValueError, match="100 are over a limit, with at least 3 latency_ms"):
        search(build, rows, samples=10, max_latency_ms=2)
    assert "20 timed candidates in a row are over a limit. The fastest takes 3 ms." in caplog.text


def test_a_time_budget_ends_the_replacing_of_refused_draws(search, rows):
    options = {"samples": 6, "score": "params", "steps": None, "max_params": 150}
    whole, cut = search(build, rows, out="whole", **options), search(build, rows, time_budget=1e-9, **options)
    assert cut.summary["pool_size"] == 6 < whole.summary["pool_size"]
    assert not cut.summary["finished"]
    assert {trial.arch for trial in search(build, rows, steps=None).trials} == {trial.arch for trial in whole.trials}


def test_a_sampler_of_the_user_s_sees_each_generation(search, rows):
    class Widening(Sampler):
        generations = 3

        def propose(self, state):
            width = state.rankings[-1][0].params["width0"] * 2 if state.rankings else 4
            yield {"depth": 1, "width0": width, "activation": nn.Tanh, "lr": 0.03}

    class Lost(Sampler):
        def propose(self, state):
            return [{"depth": 7}]

    assert sorted(trial.params["width0"] for trial in search(build, rows, sampler=Widening())) == [4, 8, 16]
    with pytest.raises(ValueError, match="does not offer 7 for the choice 'depth'"):
        search(build, rows, sampler=Lost(), out="lost")


@pytest.mark.slow
def test_every_generator_is_seeded_alike_whatever_the_stages(search, rows):
    class Noisy(nn.Linear):
        def forward(self, x):
            return super().forward(
                x + (random.random() + np.random.rand() + torch.rand(())) / 9 if self.training else x
            )

    models = {f"m{i}": lambda n: Noisy(4, n, bias=random.random() + np.random.rand() < 1) for i in range(2)}
    state = random.getstate(), np.random.get_state()[1].tolist()
    with pytest.warns(UserWarning, match="draws random numbers"):
        plain, halved = (search(models, rows, halvings=each, out=str(each)) for each in (0, 2))
    assert plain.best.measures == halved.best.measures
    assert (random.getstate(), np.random.get_state()[1].tolist()) == state


@pytest.mark.slow
def test_the_length_is_fitted_to_a_time_budget_and_kept_by_a_resume(search, rows):
    cut = search(build, rows, samples=8, steps=None, time_budget=1e-6)
    assert (cut.best.steps, cut.summary["finished"]) == (20, False)
    assert {trial.steps for trial in search(build, rows, steps=None)} == {20}


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ((torch.full((40, 4), torch.nan), torch.arange(40) % 2), {}, "NaN"),
        ((torch.zeros(40, 4), torch.arange(40) % 3 - 1), {}, "hold -1, which is no class number"),
        (Task((torch.zeros(40, 4), torch.rand(40))), {}, "give a regression its loss"),
        ((torch.zeros(40, 4), torch.rand(40)), {"score": "gene", "class_weights": True}, "the targets are numbers"),
        (Task((torch.zeros(40, 4), torch.arange(40) % 2)), {"metric": "rmse"}, "rmse does not judge"),
        ((torch.zeros(40, 4), torch.arange(40) % 2), {"sampler": "exhaustive"}, "cannot be listed"),
        ((torch.zeros(40, 4), torch.arange(40) % 2), {"limits": {"weight": 1}}, "unknown measurement 'weight'"),
        ((torch.zeros(40, 4), torch.arange(40) % 2), {"score": lambda *_: "high"}, "not one number"),
    ],
)
def test_a_mistake_is_named(search, data, options, cause):
    with pytest.raises(ValueError, match=cause):
        search(build, data, samples=1, **options)


@pytest.mark.parametrize("shape", [(4,), (4, 4)])
@pytest.mark.parametrize("labels", [[-1, 0, 1], ["-1", "0", "1"], ["", "cat", "dog"], [b"nan", b"cat", b"dog"]])
def test_a_mark_for_unlabelled_arrays_is_no_class(search, shape, labels):
    with pytest.raises(ValueError, match="usually means unlabelled"):
        search(None, (np.random.rand(60, *shape), np.array(labels * 20)))


@pytest.mark.parametrize("sparse", [torch.Tensor.to_sparse, scipy.sparse.csr_matrix])
def test_sparse_rows_are_searched_as_dense_ones(search, rows, sparse):
    dense, given = (search(None, (x, rows[1]), samples=1, out=str(n)) for n, x in enumerate([rows[0], sparse(rows[0])]))
    assert given.best.score == dense.best.score
