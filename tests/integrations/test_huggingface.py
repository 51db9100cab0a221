from dataclasses import asdict
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.utils.data import SequentialSampler

pytest.importorskip("transformers")
pytest.importorskip("accelerate")
pytest.importorskip("tensorboard")

import transformers
from accelerate.state import AcceleratorState

from gene_nas import GeneTracker
from gene_nas.errors import UserError
from gene_nas.integrations.huggingface import GeneCallback
from tests.integrations.callbacks import NAMES, SIZE, assert_close, by_hand, in_order, in_tensorboard, in_two_processes

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]

MASK = (torch.arange(6) < 3 + torch.arange(SIZE)[:, None] % 4).long()
TOKENS = torch.randint(1, 20, (SIZE, 6), generator=torch.Generator().manual_seed(0)) * MASK
LABELS = torch.arange(SIZE) % 3
INPUTS = {"input_ids": TOKENS, "attention_mask": MASK}


@pytest.fixture(autouse=True)
def fresh_accelerator(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


class InOrder(transformers.Trainer):
    def _get_train_sampler(self, *_):
        return SequentialSampler(self.train_dataset)


def bert(kind="BertForSequenceClassification", dropout=0.0):
    torch.manual_seed(0)
    sizes = {
        "vocab_size": 20,
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 8,
    }
    rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    return getattr(transformers, kind)(transformers.BertConfig(**sizes, **rates, num_labels=3, initializer_range=0.3))


def train(*callbacks, model=None, labels=LABELS, resume=None, kind=InOrder, **options):
    data = [
        {"input_ids": x, "attention_mask": m, "labels": y, "note": "unused"}
        for x, m, y in zip(TOKENS, MASK, labels, strict=True)
    ]
    defaults = {
        "use_cpu": True, "disable_tqdm": True, "save_strategy": "no", "per_device_train_batch_size": 8,
        "learning_rate": 0.01, "lr_scheduler_type": "constant", "max_grad_norm": 0,
    }  # fmt: skip
    args = transformers.TrainingArguments("out", **defaults | options)
    trainer = kind(model or bert(), args, train_dataset=data, callbacks=list(callbacks))
    trainer.train(resume_from_checkpoint=resume)
    return trainer


def logged(trainer):
    return {line["step"]: {name: line[name] for name in NAMES} for line in trainer.state.log_history if "gene" in line}


def expected():
    model = bert()

    def loss(rows):
        return model(TOKENS[rows], MASK[rows], labels=LABELS[rows]).loss

    optimizer = torch.optim.AdamW(model.parameters(), 0.01, weight_decay=0)
    return by_hand(model, optimizer, INPUTS, LABELS, in_order(3), loss)


@pytest.mark.parametrize(("accumulation", "every", "steps"), [(1, None, [2, 4, 6]), (2, 3, [2, 3, 4, 6])])
def test_tensorboard_gets_the_values_of_a_hand_written_loop(tmp_path, accumulation, every, steps):
    batches = {"per_device_train_batch_size": 8 // accumulation, "gradient_accumulation_steps": accumulation}
    train(GeneCallback(every_n_steps=every), report_to="tensorboard", **batches)
    assert_close(in_tensorboard(tmp_path, "train/"), expected(), steps, rel=1e-3)


def test_clipping_does_not_inflate_u_sgd():
    """Adam makes the same steps whatever the scale of its gradients, and both limits clip every one."""
    tight, loose = (logged(train(GeneCallback(), max_grad_norm=limit))[6] for limit in (0.01, 0.1))
    assert tight == pytest.approx(loose, rel=0.01)
    assert tight["u_sgd"] == pytest.approx(expected()[6]["u_sgd"], rel=0.2)


@pytest.mark.parametrize("accumulation", [1, 3])
def test_clipping_and_a_short_last_group_give_the_gene_of_a_plain_loop_with_the_same_weights(accumulation):
    class Clips(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)

    options = {"optim": "sgd", "per_device_train_batch_size": 4, "gradient_accumulation_steps": accumulation}
    by_flag = train(GeneCallback(growth=1), max_grad_norm=0.1, num_train_epochs=2, **options)
    by_hook = train(GeneCallback(growth=1), Clips(), num_train_epochs=2, **options)

    model = bert()
    optimizer = torch.optim.SGD(model.parameters())
    tracker = GeneTracker(model, INPUTS, LABELS, SIZE, optimizer=optimizer)
    for rows in in_order(2, 4 * accumulation):
        optimizer.zero_grad()
        model(TOKENS[rows], MASK[rows], labels=LABELS[rows]).loss.backward()
        norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in model.parameters()])
        optimizer.param_groups[0]["lr"] = 0.01 * 0.1 / norm.item()
        tracker.step()
        optimizer.step()
    for trainer in (by_flag, by_hook):
        torch.testing.assert_close(trainer.model.state_dict(), model.state_dict())
        assert logged(trainer)[trainer.state.global_step] == pytest.approx(asdict(tracker.score()), rel=1e-3)


def test_a_checkpoint_is_refused_if_the_callback_missed_some_of_its_steps():
    options = {"save_strategy": "epoch", "per_device_train_batch_size": SIZE}
    train(GeneCallback(), num_train_epochs=1, **options)
    train(resume="out/checkpoint-1", num_train_epochs=2, **options)
    with pytest.raises(UserError, match="made without GeneCallback"):
        train(GeneCallback(), resume="out/checkpoint-2", **options)


def test_a_loss_that_divides_by_the_number_of_labels_accumulates_to_the_mean():
    def loss(outputs, labels, num_items_in_batch):
        return F.cross_entropy(outputs.logits, labels, reduction="sum") / num_items_in_batch

    batches = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2}
    trainer = train(GeneCallback(), kind=partial(InOrder, compute_loss_func=loss), **batches)
    assert_close(logged(trainer), expected(), [2, 4, 6], rel=1e-3)


@pytest.mark.parametrize("options", [{}, {"bf16": True, "gradient_accumulation_steps": 2, "max_grad_norm": 0.1}])
def test_the_training_and_its_own_log_are_as_without_the_callback(options):
    def results(*callbacks):
        trainer = train(*callbacks, model=bert(dropout=0.3), kind=transformers.Trainer, logging_steps=1, **options)
        losses = [line["loss"] for line in trainer.state.log_history if "loss" in line]
        return losses, [weights.tolist() for weights in trainer.model.parameters()]

    assert results(GeneCallback()) == results()


def test_activation_checkpointing_changes_no_value():
    assert_close(logged(train(GeneCallback(), activation_checkpointing=True)), expected(), [2, 4, 6], rel=1e-3)


def test_two_callbacks_both_see_the_clipping():
    train(first := GeneCallback(), second := GeneCallback(prefix="other_"), max_grad_norm=0.01, num_train_epochs=1)
    assert first.score == second.score


@pytest.mark.parametrize("restore", [False, True])
def test_a_resumed_training_ends_as_an_unbroken_one(restore):
    options = {"save_strategy": "steps", "save_steps": 3, "restore_callback_states_from_checkpoint": restore}
    whole = train(GeneCallback(probe_size=6), lr_scheduler_type="linear", **options)
    resumed = train(
        callback := GeneCallback(probe_size=6), resume="out/checkpoint-3", lr_scheduler_type="linear", **options
    )
    assert logged(resumed) == logged(whole)
    assert asdict(callback.score) == logged(whole)[6]


def test_mixed_precision_changes_the_score_only_through_the_weights():
    trainer = train(GeneCallback(), bf16=True)
    assert_close(logged(trainer), expected(), [2, 4, 6], rel=0.05)
    model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
    assert logged(trainer)[6]["train_loss"] == pytest.approx(model(**INPUTS, labels=LABELS).loss.item(), rel=1e-5)


def test_two_processes_log_the_values_of_one(tmp_path):
    def work():
        return logged(train(GeneCallback(), per_device_train_batch_size=4, ddp_backend="gloo", report_to="tensorboard"))

    first, second = in_two_processes(work)
    assert first == second
    assert_close(in_tensorboard(tmp_path, "train/"), expected(), [2, 4, 6], rel=1e-3)


def test_early_stopping_keeps_the_best_checkpoint_with_no_validation_set(tmp_path):
    trainer = train(
        GeneCallback(patience=2), num_train_epochs=60, learning_rate=0.1, save_strategy="epoch", save_total_limit=1
    )
    genes = {step: scores["gene"] for step, scores in logged(trainer).items()}
    best = min(genes, key=genes.get)
    assert trainer.state.global_step == best + 4 < 120
    assert list(tmp_path.glob("out/checkpoint-*")) == [tmp_path / trainer.state.best_model_checkpoint]
    assert trainer.state.best_model_checkpoint.endswith(f"-{best}")


def test_the_loss_is_the_trainer_s_own():
    trainer = train(callback := GeneCallback(), label_smoothing_factor=0.3, num_train_epochs=1)
    loss = F.cross_entropy(trainer.model(**INPUTS).logits, LABELS, label_smoothing=0.3)
    assert callback.score.train_loss == pytest.approx(loss.item(), rel=1e-5)


def test_a_language_model_counts_each_label_once_and_may_have_samples_with_none():
    labels = torch.where((TOKENS % 4 == 1) & (MASK == 1), TOKENS, -100)
    assert (labels == -100).all(1).any()
    train(callback := GeneCallback(), model=bert("BertForMaskedLM"), labels=labels, num_train_epochs=1)
    model = bert("BertForMaskedLM")
    scores = by_hand(
        model, torch.optim.AdamW(model.parameters(), 0.01, weight_decay=0), INPUTS, labels, in_order(1),
        lambda rows: model(TOKENS[rows], MASK[rows], labels=labels[rows]).loss,
        loss_fn=lambda logits, labels: F.cross_entropy(getattr(logits, "logits", logits).transpose(1, 2), labels),
    )  # fmt: skip
    assert asdict(callback.score) == pytest.approx(scores[2], rel=1e-3)

    batches = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 8, "num_train_epochs": 1}
    train(callback := GeneCallback(gradient_samples=4), model=model, labels=labels, **batches)
    assert callback.score.train_loss == pytest.approx(model(**INPUTS, labels=labels).loss.item(), rel=1e-5)


def test_an_optimiser_of_unknown_metric_is_named():
    with pytest.raises(UserError, match="Adafactor"):
        train(GeneCallback(), optim="adafactor")
