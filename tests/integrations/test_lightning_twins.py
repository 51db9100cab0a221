"""Trainings that end with the same weights have the same Gene, however Lightning was told to make them."""

import gc
import math
import weakref
from dataclasses import asdict
from datetime import timedelta

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import SGD, Adam
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler, TensorDataset, WeightedRandomSampler

pytest.importorskip("lightning")
pytest.importorskip("tensorboard")

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, GradientAccumulationScheduler, ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import TorchElasticEnvironment

from gene_nas import GeneTracker
from gene_nas.errors import UserError
from gene_nas.integrations.lightning import GeneCallback
from gene_nas.integrations.rows import training_rows
from gene_nas.integrations.steps import StepObserver
from tests import oracle
from tests.integrations.callbacks import SIZE, in_order, in_two_processes
from tests.integrations.test_lightning import DATA, INPUTS, TARGETS, Classifier, Manual, expected, fit

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(fork|num_workers|training batches|LeafSpec|exists and is not|Be aware|None).*"
)

LR = 0.05
LIMIT = 0.05  # of the norm, which clips every step


def mean_loss(module, batch):
    return Classifier.training_step(module, batch, 0)


def module_with(base=Classifier, **methods):
    return type("Module", (base,), methods)


def trained(module, others=(), loader=None, gene=None, **flags):
    gene = gene or GeneCallback(growth=1)
    fit(module, [*others, gene], loader, **flags)
    return module, gene.score


def plain_sgd(batches, factor=lambda step, gradient_norm: 1):
    """A loop that never touches a gradient, and multiplies each step's learning rate by a factor instead."""
    module = Classifier(SGD)
    optimizer = module.configure_optimizers()
    tracker = GeneTracker(module.layers, INPUTS, TARGETS, SIZE, optimizer=optimizer)
    for step, rows in enumerate(batches):
        optimizer.zero_grad()
        mean_loss(module, DATA[rows]).backward()
        norm = nn.utils.get_total_norm([parameter.grad for parameter in module.parameters()]).item()
        optimizer.param_groups[0]["lr"] = LR * factor(step, norm)
        tracker.step()
        optimizer.step()
    return module, tracker.score()


def clipped_by_rate(step, gradient_norm):
    return LIMIT / gradient_norm


def assert_twins(first, second, rel=1e-3):
    torch.testing.assert_close(first[0].state_dict(), second[0].state_dict(), atol=1e-4, rtol=0)
    assert asdict(first[1]) == pytest.approx(asdict(second[1]), rel=rel)


def clip(module, *_, **__):
    nn.utils.clip_grad_norm_(module.parameters(), LIMIT)


class ClipsAfterBackward(Callback):
    def on_after_backward(self, trainer, module):
        clip(module)


def clip_in_optimiser_hook(module):
    module.trainer.optimizers[0].register_step_pre_hook(lambda *_: clip(module))


def scaler(scale=4.0):
    return MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=scale))


@pytest.mark.parametrize(
    ("methods", "options"),
    [
        ({}, {"gradient_clip_val": LIMIT}),
        ({"configure_gradient_clipping": clip}, {}),
        ({"on_before_optimizer_step": clip}, {}),
        ({}, {"others": [ClipsAfterBackward()]}),
    ],
)
def test_clipping_by_norm_is_a_lower_rate_wherever_it_is_done(methods, options):
    assert_twins(trained(module_with(**methods)(SGD), **options), plain_sgd(in_order(3), clipped_by_rate))


@pytest.mark.parametrize("fused", [False, True])
def test_the_scale_of_a_float16_loss_does_not_count(fused):
    twins = [trained(Classifier(SGD, fused=fused), plugins=scaler(scale)) for scale in (4.0, 256.0)]
    assert_twins(*twins)
    assert twins[0][1].u_sgd == pytest.approx(plain_sgd(in_order(3))[1].u_sgd, rel=0.01)


def test_clipping_in_a_hook_of_the_optimiser_is_seen():
    module = module_with(on_train_start=clip_in_optimiser_hook)(SGD)
    score = trained(module, plugins=scaler())[1]  # only under a scaler are there gradients when such a hook runs
    assert score.u_sgd == pytest.approx(plain_sgd(in_order(3), clipped_by_rate)[1].u_sgd, rel=0.01)


@pytest.mark.parametrize("kind", [SGD, Adam])
def test_clipping_by_value_weighs_each_entry_by_the_share_that_is_left(kind):
    value = 0.02
    model = Classifier().layers
    optimizer = kind(model.double().parameters(), LR)
    kernels = []
    for rows in in_order(3):
        gradients = oracle.gradients(model, INPUTS, TARGETS)
        clipped = gradients * (value / gradients[rows].mean(0).abs()).clamp_max(1)
        kernels.append(clipped * oracle.metric(model, optimizer, clipped) @ gradients.T)
        optimizer.zero_grad()
        F.cross_entropy(model(INPUTS[rows].double()), TARGETS[rows]).backward()
        nn.utils.clip_grad_value_(model.parameters(), value)
        optimizer.step()
    module, score = trained(Classifier(kind), gradient_clip_val=value, gradient_clip_algorithm="value")
    torch.testing.assert_close(module.layers.state_dict(), model.float().state_dict())
    assert score.u_sgd == pytest.approx(oracle.u_sgd(kernels, [1] * 6, SIZE), rel=0.05)


def test_scaling_a_layer_s_gradients_is_a_parameter_group():
    def scale(module, optimizer):
        for parameter in module.layers[0].parameters():
            parameter.grad *= 0.1

    grouped = Classifier()
    groups = [{"params": grouped.layers[0].parameters(), "lr": LR / 10}, {"params": grouped.layers[3].parameters()}]
    grouped.configure_optimizers = lambda: SGD(groups, LR)
    assert_twins(trained(module_with(on_before_optimizer_step=scale)(SGD)), trained(grouped))


def test_a_short_last_group_of_batches_is_a_short_step():
    batches = torch.arange(SIZE).split(12) * 3
    twin = plain_sgd(batches, lambda step, _: len(batches[step]) / 12)
    assert_twins(trained(Classifier(SGD), loader=DataLoader(DATA, 4), accumulate_grad_batches=3), twin)


def test_a_schedule_of_accumulation_is_followed():
    schedule = GradientAccumulationScheduler({1: 2, 2: 8})
    twin = plain_sgd(in_order(1) + in_order(2, SIZE), lambda step, _: 0.25 if step == 3 else 1)
    assert_twins(trained(Classifier(SGD), [schedule]), twin)


def test_adam_makes_the_same_steps_at_any_scale():
    short = trained(Classifier(Adam), accumulate_grad_batches=16)
    assert_twins(short, trained(Classifier(Adam), loader=DataLoader(DATA, SIZE)))


def test_a_scheduler_is_followed():
    module = Classifier()
    optimizer = SGD(module.parameters(), LR)
    scheduler = {"scheduler": torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5), "interval": "step"}
    module.configure_optimizers = lambda: ([optimizer], [scheduler])
    assert_twins(trained(module), plain_sgd(in_order(3), lambda step, _: 0.5**step))


@pytest.mark.parametrize(
    "methods",
    [
        {"training_step": lambda module, batch, index: None if index else mean_loss(module, batch)},
        {"on_before_optimizer_step": lambda module, _: module.global_step % 2 and module.zero_grad()},
        {"optimizer_step": lambda _, epoch, index, optimizer, closure: closure() if index else optimizer.step(closure)},
    ],
)
def test_a_skipped_step_does_not_count(methods):
    assert_twins(trained(module_with(**methods)(SGD)), plain_sgd(in_order(3)[::2]))


@pytest.mark.parametrize("flags", [{"limit_train_batches": 1}, {"limit_train_batches": 0.5}, {"overfit_batches": 1}])
def test_batches_that_a_limit_leaves_out_are_no_training_data(flags):
    twin = trained(Classifier(), loader=DataLoader(Subset(DATA, range(8)), 8))
    assert_twins(trained(Classifier(), **flags), twin)


@pytest.mark.parametrize(
    ("options", "batches", "rows"),
    [
        ({"batch_size": 6, "drop_last": True}, None, range(12)),
        ({"batch_size": 6, "drop_last": True, "shuffle": True}, None, range(16)),
        ({"batch_size": 4, "shuffle": True}, 1, range(16)),
        ({"batch_size": 2, "sampler": SubsetRandomSampler(range(4, 14))}, 2, range(4, 14)),
        ({"batch_size": 4, "sampler": WeightedRandomSampler([1.0] * 16, 16)}, None, range(16)),
        ({"batch_sampler": [[5, 3], [4], [9]]}, 2, range(3, 6)),
    ],
)
def test_only_rows_that_every_epoch_skips_are_left_out(options, batches, rows):
    assert training_rows(DataLoader(DATA, **options), batches).tolist() == list(rows)


def replacing(optimizer, lr):
    def replace(module):
        if module.current_epoch == 1:
            module.trainer.optimizers = [optimizer(module.parameters(), lr)]

    return module_with(on_train_epoch_start=replace)


def test_a_new_optimiser_is_followed():
    assert_twins(trained(replacing(SGD, LR / 10)(SGD)), plain_sgd(in_order(3), lambda step, _: 1 if step < 2 else 0.1))


def oracle_path(model, optimizer, batches):
    """U_sgd of some steps, with the last one's included, and without it."""
    kernels = []
    for rows in [*batches, None]:
        gradients = oracle.gradients(model, INPUTS, TARGETS)
        kernels.append(gradients * oracle.metric(model, optimizer, gradients) @ gradients.T)
        if rows is not None:
            optimizer.zero_grad()
            F.cross_entropy(model(INPUTS[rows]), TARGETS[rows]).backward()
            optimizer.step()
    return [oracle.u_sgd(kernels, [1] * steps, SIZE) for steps in (len(kernels), len(batches))]


@pytest.mark.parametrize(("growth", "rel"), [(1, 1e-4), (2, 0.05)])
def test_each_kind_of_optimiser_measures_its_own_steps(growth, rel):
    model = Classifier().layers.double()
    model.register_forward_pre_hook(lambda _, inputs: inputs[0].double())
    first, _ = oracle_path(model, SGD(model.parameters(), LR), in_order(1))
    _, second = oracle_path(model, Adam(model.parameters(), 0.01), in_order(2))
    score = trained(replacing(Adam, 0.01)(SGD), gene=GeneCallback(growth=growth))[1]
    assert score.u_sgd == pytest.approx(first + second, rel=rel)


@pytest.mark.parametrize("starts_frozen", [False, True])
def test_a_layer_counts_while_it_is_not_frozen(starts_frozen):
    def freeze(module):
        module.layers[0].requires_grad_((module.current_epoch == 0) != starts_frozen)

    model = Classifier().layers
    optimizer = SGD(model.parameters(), LR)
    model[0].requires_grad_(not starts_frozen)
    first, _ = oracle_path(model, optimizer, in_order(1))
    model[0].requires_grad_(starts_frozen)
    _, second = oracle_path(model, optimizer, in_order(2))
    score = trained(module_with(on_train_epoch_start=freeze)(SGD))[1]
    assert score.u_sgd == pytest.approx(first + second, rel=1e-4)


def manual(step, optimizer=SGD, dropout=0.0):
    module = module_with(training_step=step)(optimizer, dropout)
    module.automatic_optimization = False
    return trained(module, gene=GeneCallback(growth=1, loss=mean_loss))


@pytest.mark.parametrize("divisor", [1, 2])
def test_manual_accumulation_counts_with_its_divisor(divisor):
    def step(module, batch, index):
        module.manual_backward(mean_loss(module, batch) / divisor)
        if index:
            module.optimizers().step()
            module.zero_grad(set_to_none=False)

    assert_twins(manual(step), plain_sgd(in_order(3, SIZE), lambda *_: 2 / divisor))


def test_a_manual_closure_with_dropout_and_clipping_is_an_automatic_step():
    def step(module, batch, index):
        def closure():
            module.zero_grad()
            module.manual_backward(mean_loss(module, batch))
            clip(module)

        module.optimizers().step(closure=closure)

    assert_twins(manual(step, dropout=0.5), trained(Classifier(SGD, 0.5), gradient_clip_val=LIMIT))


def test_two_processes_clip_their_mean_gradient_and_pool_their_rows():
    def work():
        flags = {"devices": 2, "strategy": "ddp", "plugins": TorchElasticEnvironment(), "gradient_clip_val": LIMIT}
        return asdict(trained(Classifier(SGD), loader=DataLoader(DATA, 4), overfit_batches=1, **flags)[1])

    twin = trained(Classifier(SGD), limit_train_batches=1, gradient_clip_val=LIMIT)
    assert in_two_processes(work)[0] == pytest.approx(asdict(twin[1]), rel=1e-4)


def validating():
    return module_with(validation_step=lambda *_: None, val_dataloader=lambda _: DataLoader(DATA, SIZE))()


@pytest.mark.parametrize(
    ("flags", "saving"),
    [({"check_val_every_n_epoch": 2}, {}), ({"val_check_interval": 1}, {}), ({}, {"every_n_train_steps": 3})],
)
def test_a_checkpoint_is_judged_by_the_gene_of_its_own_weights(tmp_path, flags, saving):
    saver = ModelCheckpoint(tmp_path, "{step}", monitor="gene", save_top_k=-1, **saving)
    fit(validating(), [saver, GeneCallback()], enable_checkpointing=True, **flags)
    genes = {int(path.split("=")[-1].removesuffix(".ckpt")): gene.item() for path, gene in saver.best_k_models.items()}
    scores = expected()
    assert genes and genes == {step: pytest.approx(scores[step]["gene"], rel=1e-4) for step in genes}


def test_early_stopping_reads_the_present_gene_even_if_it_is_listed_first():
    stopping = EarlyStopping("gene")
    fit(validating(), [stopping, GeneCallback()], check_val_every_n_epoch=3)
    assert stopping.best_score.item() == pytest.approx(expected()[6]["gene"], rel=1e-4)


def test_a_callback_that_is_used_again_keeps_nothing_of_its_earlier_training(tmp_path):
    gene = GeneCallback()
    fit(Classifier(SGD), []).save_checkpoint(tmp_path / "without.ckpt")
    fit(Classifier(), [gene])
    with pytest.raises(UserError, match="made without GeneCallback"):
        fit(Classifier(SGD), [gene], resume=tmp_path / "without.ckpt", max_epochs=4)


def test_a_resume_keeps_the_path_of_an_earlier_optimiser(tmp_path):
    saver = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    whole = trained(replacing(SGD, 0.01)(SGD), [saver], enable_checkpointing=True, gradient_clip_val=LIMIT)
    assert_twins(trained(Classifier(SGD), resume=tmp_path / "epoch=1.ckpt", gradient_clip_val=LIMIT), whole, 1e-6)


def test_a_resume_from_the_last_batch_ends_with_the_last_weights_gene(tmp_path):
    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=6)
    whole = trained(Classifier(), [saver], enable_checkpointing=True)
    assert_twins(trained(Classifier(), resume=tmp_path / "step=6.ckpt"), whole, 1e-6)


def test_a_checkpoint_with_the_scale_in_its_moments_resumes(tmp_path):
    flags = {"accumulate_grad_batches": 8, "enable_checkpointing": True}
    whole = trained(Classifier(SGD), [ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)], **flags)
    checkpoint = torch.load(tmp_path / "epoch=1.ckpt")
    state = checkpoint["callbacks"]["GeneCallback"]
    probes = [(step, a / 4, b / 4) for step, a, b in state["tracker"]["probes"]]
    tracker = {"rates": [LR, LR], "due": 2, "probes": probes}
    old = {"tracker": tracker, "score": state["score"], "scored_step": 2, "scale": 0.25}
    torch.save(checkpoint | {"callbacks": {"GeneCallback": old}}, tmp_path / "old.ckpt")
    assert_twins(trained(Classifier(SGD), resume=tmp_path / "old.ckpt", accumulate_grad_batches=8), whole, 1e-6)


def test_a_reloaded_loader_must_hold_the_same_data():
    def reloading(shift):
        class Reloading(Classifier):
            def train_dataloader(self):
                return DataLoader(TensorDataset(INPUTS + shift * self.current_epoch, TARGETS), 8)

        return trained(Reloading(SGD), reload_dataloaders_every_n_epochs=1)

    assert_twins(reloading(0), plain_sgd(in_order(3)))
    with pytest.raises(UserError, match="other data"):
        reloading(1)


def stepping(backward):
    def step(module, batch, index):
        module.zero_grad()
        backward(module, mean_loss(module, batch))
        module.optimizers().step()

    return step


def clip_in_tensor_hook(module):
    module.layers[0].weight.register_hook(lambda gradient: gradient.clamp(-1, 1))


def timed_checkpoint():
    saver = ModelCheckpoint(monitor="gene", train_time_interval=timedelta(hours=1))
    trained(Classifier(), [saver], enable_checkpointing=True)


@pytest.mark.parametrize(
    ("training", "cause"),
    [
        (lambda: manual(stepping(lambda module, loss: loss.backward())), "did not see"),
        (lambda: manual(stepping(lambda module, loss: module.manual_backward(loss + 0.3))), "length of the step"),
        (lambda: trained(module_with(on_train_start=clip_in_tensor_hook)()), "register_hook"),
        (lambda: trained(replacing(torch.optim.Adagrad, LR)()), "Adagrad"),
        (timed_checkpoint, "train_time_interval"),
    ],
)
def test_what_cannot_be_followed_is_refused(training, cause):
    with pytest.raises(UserError, match=cause):
        training()


def test_a_second_step_on_the_same_gradients_counts_too():
    def step(module, batch, index):
        if index == 0:
            module.zero_grad()
            module.manual_backward(mean_loss(module, batch))
        module.optimizers().step()

    module = module_with(Manual, training_step=step)()
    fit(module, [gene := GeneCallback(loss=mean_loss)])
    assert gene.state_dict()["tracker"]["rates"] == [LR] * 6


def test_a_diverged_training_has_no_finite_gene():
    def poison(module):
        nn.init.constant_(module.layers[0].weight, math.nan if module.current_epoch else 1)

    assert math.isnan(trained(module_with(on_train_epoch_start=poison)(), gradient_clip_val=1)[1].gene)


def test_nothing_stays_behind_after_a_training():
    trainer = fit(Manual(), [GeneCallback(loss=mean_loss), GeneCallback(loss=mean_loss, prefix="other_")])
    assert "backward" not in vars(trainer.precision_plugin)


def test_an_observer_that_was_never_closed_does_not_keep_its_model_alive():
    model = Classifier()
    StepObserver(model, model, float, print)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None
    SGD([nn.Parameter(torch.zeros(1))]).step()
