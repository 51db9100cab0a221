from dataclasses import asdict

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler, TensorDataset, default_collate

pytest.importorskip("lightning")
pytest.importorskip("tensorboard")

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import TorchElasticEnvironment
from lightning.pytorch.utilities.model_helpers import is_overridden
from torchmetrics import Accuracy

from gene_nas.errors import UserError
from gene_nas.integrations.lightning import GeneCallback
from gene_nas.integrations.rows import draw
from tests.integrations.callbacks import SIZE, assert_close, by_hand, in_order, in_tensorboard, in_two_processes

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(fork|num_workers|training batches|LeafSpec|exists and is not|Be aware).*"
)

INPUTS = torch.randn(SIZE, 4, generator=torch.Generator().manual_seed(0))
TARGETS = torch.arange(SIZE) % 3
DATA = TensorDataset(INPUTS, TARGETS)


class Classifier(LightningModule):
    """It has no `forward`."""

    def __init__(self, optimizer=torch.optim.AdamW, dropout=0.0, **options):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, 3))
        self.configure_optimizers = lambda: optimizer(self.parameters(), lr=0.05, **options)

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self.layers(batch[0]), batch[1])


def fit(module, callbacks, loader=None, resume=None, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
    defaults = {"accelerator": "cpu", "max_epochs": 3, "logger": False}
    trainer = Trainer(callbacks=callbacks, **quiet | defaults | options)
    if loader is None and not is_overridden("train_dataloader", module):
        loader = DataLoader(DATA, 8)
    trainer.fit(module, loader, ckpt_path=resume)
    return trainer


def final(module=None, loader=None, **options):
    fit(module or Classifier(), [callback := GeneCallback()], loader, **options)
    return asdict(callback.score)


def expected(optimizer=torch.optim.AdamW, batches=None):
    module = Classifier(optimizer)
    batches, optimizer = batches or in_order(3), module.configure_optimizers()
    return by_hand(module.layers, optimizer, INPUTS, TARGETS, batches, lambda rows: module.training_step(DATA[rows], 0))


@pytest.mark.parametrize(
    ("optimizer", "accumulation", "every", "steps"),
    [
        (torch.optim.AdamW, 1, None, [2, 4, 6]),
        (torch.optim.SGD, 1, 3, [2, 3, 4, 6]),
        (torch.optim.AdamW, 4, 1, range(1, 7)),
    ],
)
def test_tensorboard_gets_the_values_of_a_hand_written_loop(tmp_path, optimizer, accumulation, every, steps):
    options = {"logger": TensorBoardLogger(tmp_path), "accumulate_grad_batches": accumulation}
    fit(Classifier(optimizer), [GeneCallback(every_n_steps=every)], DataLoader(DATA, 8 // accumulation), **options)
    assert_close(in_tensorboard(tmp_path), expected(optimizer), steps)


def test_the_training_and_what_it_records_are_as_without_the_callback():
    class Recording(Classifier):
        def __init__(self):
            super().__init__(dropout=0.5)
            self.accuracy, self.sizes, self.calls = Accuracy("multiclass", num_classes=3), [], 0

        def training_step(self, batch):
            logits = self.layers(batch[0])
            self.accuracy(logits, batch[1])
            self.sizes.append(len(logits))
            self.calls += 1
            self.log("train_loss", loss := F.cross_entropy(logits, batch[1]), on_step=False, on_epoch=True)
            return {"loss": loss}

    def train(*callbacks):
        metrics = fit(module := Recording(), list(callbacks), DataLoader(DATA, 8, shuffle=True)).callback_metrics
        weights = module.layers[0].weight.tolist()
        return metrics, (weights, module.accuracy.compute(), module.sizes, module.calls, metrics["train_loss"])

    metrics, records = train(callback := GeneCallback())
    assert records == train()[1]
    assert metrics["gene_train_loss"].item() == pytest.approx(callback.score.train_loss)


def test_a_resumed_training_has_the_same_probe_and_ends_as_an_unbroken_one(tmp_path):
    whole, resumed = (GeneCallback(probe_size=6, gradient_samples=4) for _ in range(2))
    fit(Classifier(), [whole, ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)], enable_checkpointing=True)
    module = Classifier()
    torch.manual_seed(1)
    fit(module, [resumed], resume=tmp_path / "epoch=0.ckpt")
    assert resumed.score == whole.score
    fit(Classifier(), []).save_checkpoint(tmp_path / "without.ckpt")
    with pytest.raises(UserError, match="made without GeneCallback"):
        final(resume=tmp_path / "without.ckpt", max_epochs=4)


@pytest.mark.parametrize("reads_numbers", [False, True])
def test_batch_norm_gives_shares_of_the_loader_s_batches(reads_numbers):
    class Normalised(Classifier):
        def __init__(self):
            super().__init__()
            self.layers.insert(1, nn.BatchNorm1d(8))

        def training_step(self, batch, batch_idx):
            loss = super().training_step(batch, batch_idx)
            self.last = loss.item() if reads_numbers else None  # vmap cannot
            return loss

    fit(Normalised(), [callback := GeneCallback()], max_epochs=1)
    module, probe = Normalised(), default_collate(draw(DATA, range(SIZE), SIZE))
    training = in_order(1), lambda rows: module.training_step(DATA[rows], 0)
    scores = by_hand(module.layers, module.configure_optimizers(), *probe, *training, batch_size=8)
    assert asdict(callback.score) == pytest.approx(scores[2], rel=1e-4)


def test_mixed_precision_changes_the_score_only_through_the_weights():
    scores = final(module := Classifier(), precision="bf16-mixed")
    assert scores == pytest.approx(expected()[6], rel=0.02)
    assert scores["train_loss"] == pytest.approx(module.training_step(DATA[:], 0).item(), rel=1e-6)


@pytest.mark.parametrize("fused", [False, True])
def test_a_step_that_overflows_in_float16_does_not_count(fused):
    plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=2.0**20))
    trainer = fit(Classifier(fused=fused), [callback := GeneCallback()], plugins=plugin, max_epochs=4)
    steps = int(next(iter(trainer.optimizers[0].state.values()))["step"])
    assert 1 < len(callback.state_dict()["tracker"]["rates"]) == steps < 8


def test_clipping_does_not_inflate_u_sgd():
    """Adam makes the same steps whatever the scale of its gradients, and both limits clip every one."""
    tight, loose = (final(gradient_clip_val=limit) for limit in (0.001, 0.01))
    assert tight == pytest.approx(loose, rel=0.01)
    assert tight["u_sgd"] == pytest.approx(expected()[6]["u_sgd"], rel=0.2)


def test_a_random_loss_is_measured_with_a_warning():
    class Noisy(Classifier):
        def training_step(self, batch, batch_idx):
            return super().training_step([batch[0] + 9 * torch.randn_like(batch[0]), batch[1]], batch_idx)

    with pytest.warns(UserWarning, match="random"):
        assert final(Noisy(), max_epochs=1)["u_sgd"] > 0


def test_two_processes_log_the_values_of_one(tmp_path):
    def work():
        options = {"devices": 2, "strategy": "ddp", "plugins": TorchElasticEnvironment()}
        return final(logger=TensorBoardLogger(tmp_path, version=0), **options)

    first, second = in_two_processes(work)
    assert first == second
    assert_close(in_tensorboard(tmp_path), expected(batches=in_order(3, SIZE)), [1, 2, 3])


def test_early_stopping_and_the_best_checkpoint_need_no_validation_set(tmp_path):
    genes = [scores["gene"] for scores in expected(batches=in_order(40)).values()][1::2]
    last = next(epoch for epoch in range(1, 40) if genes[epoch] > genes[epoch - 1] - 0.02)
    stopping = EarlyStopping("gene", min_delta=0.02, patience=1)
    callbacks = [stopping, best := ModelCheckpoint(tmp_path, "{epoch}", monitor="gene"), GeneCallback()]
    assert fit(Classifier(), callbacks, max_epochs=40, enable_checkpointing=True).global_step == 2 * (last + 1)
    assert best.best_model_path.endswith(f"epoch={genes.index(min(genes[: last + 1]))}.ckpt")


def test_the_probe_is_a_random_part_of_the_rows_that_are_trained_on():
    seen = []

    def loss(module, batch):
        if len(batch[0]) == 10:
            seen.extend(batch[0][:, 0].tolist())
        return module.training_step(batch, 0)

    data = TensorDataset(torch.arange(400.0)[:, None].expand(-1, 4), torch.arange(400) // 134)
    loader = DataLoader(data, 50, sampler=SubsetRandomSampler(range(0, 400, 2)))
    fit(Classifier(), [GeneCallback(probe_size=10, loss=loss)], loader, max_epochs=1)
    assert {row % 2 for row in seen} == {0}
    assert {row // 134 for row in seen} == {0, 1, 2}


def test_a_few_gradient_samples_are_the_probe_s_first():
    fit(Classifier(), [callback := GeneCallback(gradient_samples=5)])
    module, (inputs, targets) = Classifier(), default_collate(draw(DATA, range(SIZE), SIZE))
    scores = by_hand(
        module.layers, module.configure_optimizers(), inputs, targets, in_order(3),
        lambda rows: module.training_step(DATA[rows], 0), gradient_samples=5,
    )  # fmt: skip
    assert asdict(callback.score) == pytest.approx(scores[6], rel=1e-4)


@pytest.mark.slow
def test_a_batch_may_hold_names_and_pass_through_the_module_s_hooks():
    class Halving(Classifier):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return [batch[0] / 2, *batch[1:]]

    named = [(2 * x, y, f"file {y}") for x, y in DATA]
    assert final(Halving(), DataLoader(named, 8)) == pytest.approx(expected()[6], rel=1e-4)


class Manual(Classifier):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.optimizers().zero_grad()
        self.manual_backward(super().training_step(batch, batch_idx))
        self.optimizers().step()


def test_manual_optimisation_takes_a_loss():
    fit(Manual(), [callback := GeneCallback(loss=lambda module, batch: Classifier.training_step(module, batch, 0))])
    assert asdict(callback.score) == pytest.approx(expected()[6], rel=1e-4)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(DATA)


def test_a_stream_takes_a_probe_and_its_size():
    fit(Classifier(), [callback := GeneCallback(probe_data=DATA, train_size=SIZE)], DataLoader(Stream(), 8))
    assert asdict(callback.score) == pytest.approx(expected()[6], rel=1e-4)


class Summing(Classifier):
    def training_step(self, batch, batch_idx):
        return super().training_step(batch, batch_idx) * len(batch[0])


@pytest.mark.parametrize(
    ("module", "loader", "cause"),
    [
        (Manual, None, "manual optimisation"),
        (Summing, None, "mean over the samples"),
        (lambda: Classifier(torch.optim.Adagrad), None, "Adagrad"),
        (Classifier, DataLoader(Stream(), 8), "stream"),
        (Classifier, {"a": DataLoader(DATA, 8), "b": DataLoader(DATA, 8)}, "one DataLoader"),
    ],
)
def test_what_cannot_be_measured_is_named(module, loader, cause):
    with pytest.raises(UserError, match=cause):
        final(module(), loader)


def test_a_large_model_is_measured_on_fewer_samples_at_fewer_steps():
    def measured(**options):
        module, data = Classifier(), TensorDataset(torch.randn(40, 4), torch.arange(40) % 3)
        module.unused = nn.Parameter(torch.zeros(1_000_000), requires_grad=False)
        fit(module, [callback := GeneCallback(**options)], DataLoader(data, 4), max_epochs=1)
        return callback.state_dict()["tracker"]["probes"]

    probes = measured()
    assert [step for step, *_ in probes] == [0, 1, 2, 4, 8]
    assert probes == measured(gradient_samples=16) != measured(gradient_samples=40)
