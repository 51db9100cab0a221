"""Gene in a training by Hugging Face's Trainer."""

import math
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gene_nas.errors import UserError, needs_extra, require_range
from gene_nas.gradients.losses import IGNORED_CLASS
from gene_nas.integrations.monitor import NO_MEASUREMENTS, GeneMonitor
from gene_nas.integrations.probe import ProbeLoss

with needs_extra("huggingface", "the callback for Hugging Face's Trainer"):
    from accelerate.optimizer import AcceleratedOptimizer
    from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

__all__ = ["GeneCallback"]

# Under the class's own name, `restore_callback_states_from_checkpoint` would replace the user's callback by a new one.
_STATE_KEY = "gene_nas"


class GeneCallback(GeneMonitor, TrainerCallback):
    """Logs `gene`, `train_loss` and `u_sgd` after each epoch, to `log_history` and to all that `report_to` names.

    The loss is the Trainer's own `compute_loss`, on a probe from its training set.

    Args:
        patience: Stop training once Gene has not reached a new low in this many scores. Unless `save_strategy` is
            "no" or `metric_for_best_model` is set, each new low is saved as `trainer.state.best_model_checkpoint`.
        options: The arguments of `GeneMonitor`.

    Raises:
        UserError: If Gene cannot be measured for the data, the loss or the optimiser.

    Example:
        trainer = Trainer(model, args, train_dataset=data, callbacks=[GeneCallback(patience=3)])
    """

    _trainer: Trainer

    def __init__(self, *, patience: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        if patience is not None:
            require_range("patience", patience, 1)
        self.patience = patience
        self._lowest = math.inf
        self._scores_since_lowest = 0
        self._summed_scale: float | None = None

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._trainer = trainer = _calling_trainer()
        if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
            raise UserError("FSDP and DeepSpeed shard the model, and GeneCallback needs it whole")
        saved = _saved_states(state).get(_STATE_KEY + self.prefix, NO_MEASUREMENTS)
        self.load_state_dict(saved)
        self._lowest = saved.get("lowest", math.inf)
        self._scores_since_lowest = saved.get("scores_since_lowest", 0)
        optimizer = kwargs["optimizer"]
        while isinstance(optimizer, AcceleratedOptimizer):
            optimizer = optimizer.optimizer
        model = kwargs["model"].train()  # as the Trainer does at each step, but has not yet
        loader = kwargs["train_dataloader"]
        samples, train_size = self._probe_samples(loader)
        probe = self._make_probe(model, partial(_mean_loss, trainer), samples, loader, trainer._prepare_inputs)
        with self._aside():
            self._summed_scale = _summed_scale(trainer, probe)
        self._start(probe, train_size, optimizer, trainer.accelerator)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self._is_due(self.every_n_steps) or control.should_training_stop or float(state.epoch or 0).is_integer():
            self._log(args, state, control)
        self._keep_state(state)

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._log(args, state, control)
        self._keep_state(state)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._stop()

    def _global_step(self) -> int:
        return self._trainer.state.global_step

    def _weigh(self, loss: Tensor) -> float:
        return self._summed_scale or 1 / self._trainer.current_gradient_accumulation_steps

    def _log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl) -> None:
        if not self._update_score() or self.score is None:
            return
        should_log = control.should_log
        self._trainer.log(self._values())
        control.should_log = should_log  # logging clears it, and the Trainer's own line is still to come
        if self.patience is None:
            return
        if self.score.gene < self._lowest:
            self._lowest = self.score.gene
            self._scores_since_lowest = 0
            if args.save_strategy != "no" and args.metric_for_best_model is None:
                state.best_metric = self._lowest
                state.best_global_step = state.global_step
                control.should_save = True
        else:
            self._scores_since_lowest += 1
            if self._scores_since_lowest >= self.patience:
                control.should_training_stop = True

    def _keep_state(self, state: TrainerState) -> None:
        """Put the measurements where the next checkpoint finds them."""
        stopping = {"lowest": self._lowest, "scores_since_lowest": self._scores_since_lowest}
        _saved_states(state)[_STATE_KEY + self.prefix] = self.state_dict() | stopping

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """Take off the autocast in which Accelerate wraps the model's `forward`."""
        attributes = vars(self._trainer.model)
        wrapped = attributes.get("forward") if "_original_forward" in attributes else None
        if wrapped:
            attributes["forward"] = attributes["_original_forward"]
        try:
            yield
        finally:
            if wrapped:
                attributes["forward"] = wrapped


def _mean_loss(trainer: Trainer, model: nn.Module, batch: Any) -> Tensor:
    """Return the Trainer's loss on a batch. A user's `compute_loss_func` may divide by the number of labels."""
    if trainer.compute_loss_func is None or "labels" not in batch:
        return _loss(trainer, None, model, batch)
    processes = trainer.accelerator.num_processes if trainer.args.average_tokens_across_devices else 1
    return _loss(trainer, (batch["labels"] != IGNORED_CLASS).sum(), model, batch) / processes


def _loss(trainer: Trainer, labels: Any, model: nn.Module, batch: Any) -> Any:
    return trainer.compute_loss(model, dict(batch), num_items_in_batch=labels)  # it may take entries out of the batch


def _summed_scale(trainer: Trainer, probe: ProbeLoss) -> float | None:
    """Return how many times the mean loss each accumulated batch adds to a step, or None if a step is their mean.

    The Trainer leaves the averaging to any model that takes `num_items_in_batch`, and many of those ignore it.
    """
    _, batch = probe.inputs
    has_labels = isinstance(batch, Mapping) and "labels" in batch
    if not (has_labels and (trainer.model_accepts_loss_kwargs or trainer.compute_loss_func)):
        return None
    if getattr(trainer, "loss_is_scaled_for_ga", None) is False:  # a subclass has told the Trainer to average
        return None
    of_one, of_two = (probe.on_few_samples(partial(_loss, trainer, torch.tensor(labels))) for labels in (1, 2))
    mean = probe.on_few_samples(partial(_mean_loss, trainer))
    return of_one / mean if of_one == of_two and mean else None


def _saved_states(state: Any) -> dict[str, Any]:
    return state.stateful_callbacks


def _calling_trainer() -> Trainer:
    """Find the Trainer up the stack. It does not pass itself to callbacks, yet only its `log` reaches the loggers."""
    for frame, _ in traceback.walk_stack(None):
        if isinstance(caller := frame.f_locals.get("self"), Trainer):
            return caller
    raise UserError("this GeneCallback works only within transformers.Trainer")
