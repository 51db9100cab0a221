"""Gene in a Lightning training."""

import inspect
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from gene_nas.errors import UserError, needs_extra
from gene_nas.integrations.monitor import NO_MEASUREMENTS, GeneMonitor
from gene_nas.integrations.probe import fingerprint

with needs_extra("lightning", "the callback for Lightning"):
    from lightning.pytorch import Callback, LightningModule, Trainer
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.loggers.logger import DummyLogger
    from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy
    from lightning.pytorch.utilities.model_helpers import is_overridden

__all__ = ["GeneCallback"]


class GeneCallback(GeneMonitor, Callback):
    """Logs `gene`, `train_loss` and `u_sgd` after each epoch, and whenever another callback may monitor them.

    The loss is the one that `training_step` returns, on a probe from the training loader. If the module logs a
    `train_loss` of its own, the probe's is named `gene_train_loss`. The arguments are those of `GeneMonitor`.

    Raises:
        UserError: If Gene cannot be measured for the data, the loss or the optimiser.

    Example:
        trainer = Trainer(callbacks=[GeneCallback(), EarlyStopping("gene")])
    """

    _trainer: Trainer

    @property
    def state_key(self) -> str:
        """The key of the measurements in a checkpoint. Callbacks with different prefixes keep theirs apart."""
        return f"GeneCallback{self.prefix}"

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self.load_state_dict(NO_MEASUREMENTS)  # those of the checkpoint follow, if it has any

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._trainer = trainer
        self._require_supported()
        loader: Any = trainer.train_dataloader
        samples, train_size = self._probe_samples(loader, _batches_per_epoch(trainer))
        self._loader = loader
        self._data = (train_size, fingerprint(loader.collate_fn, samples))
        probe = self._make_probe(pl_module, _training_loss, samples, loader, self._prepare)
        self._start(probe, train_size, trainer.optimizers[0], trainer.precision_plugin)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._tracker is None:  # a checkpoint was restored in mid-training, as after a search for the learning rate
            self.on_train_start(trainer, pl_module)
        if trainer.train_dataloader is not self._loader:
            self._require_same_data(trainer.train_dataloader)
        if not pl_module.automatic_optimization:
            assert self._tracker
            with self._aside(), trainer.precision_plugin.train_step_context():
                self._batch_loss = self._tracker.probe.as_in_training(batch)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if any(map(self._is_due, [self.every_n_steps, *self._checkpoint_intervals()])):
            self._log()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log()  # a resume from the last batch goes straight here
        self._stop()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._stop()

    def _require_supported(self) -> None:
        trainer = self._trainer
        if isinstance(trainer.strategy, DeepSpeedStrategy | FSDPStrategy | ModelParallelStrategy):
            raise UserError(f"{type(trainer.strategy).__name__} shards the model, and GeneCallback needs it whole")
        if len(trainer.optimizers) != 1:
            raise UserError(f"GeneCallback follows one optimiser, and this module has {len(trainer.optimizers)}")
        if not trainer.lightning_module.automatic_optimization and self.loss is None:
            raise UserError(
                "under manual optimisation, training_step would train on the probe: "
                "give GeneCallback a `loss`, a function of the module and a batch that returns the mean loss"
            )

    def _require_same_data(self, loader: Any) -> None:
        samples, train_size = self._probe_samples(loader, _batches_per_epoch(self._trainer))
        if (train_size, fingerprint(loader.collate_fn, samples)) != self._data:
            raise UserError(
                "the reloaded training loader has other data, and Gene is of one training set: give GeneCallback "
                "`probe_data`, a list of random samples from all epochs, and `train_size`, the number of all of them"
            )
        self._loader = loader

    def _checkpoint_intervals(self) -> Iterator[int]:
        """Yield the steps between the saves of each checkpoint that monitors a value of ours within an epoch."""
        for checkpoint in self._trainer.checkpoint_callbacks:
            if not isinstance(checkpoint, ModelCheckpoint) or checkpoint.every_n_epochs != 0:
                continue
            if checkpoint.monitor not in self._names().values():
                continue
            if checkpoint._every_n_train_steps:
                yield checkpoint._every_n_train_steps
            elif self.every_n_steps != 1:
                raise UserError(
                    f"under train_time_interval, ModelCheckpoint would read the {checkpoint.monitor} of earlier "
                    "weights: give it every_n_train_steps instead"
                )

    def _global_step(self) -> int:
        return self._trainer.global_step

    def _weigh(self, loss: Tensor) -> float:
        scaler = getattr(self._trainer.precision_plugin, "scaler", None)
        loss_scale = scaler.get_scale() if scaler else 1.0
        if self._trainer.lightning_module.automatic_optimization:
            return loss_scale / self._trainer.accumulate_grad_batches
        return loss_scale * _manual_weight(loss.item() / loss_scale, self._batch_loss)

    def _prepare(self, batch: Any) -> Any:
        """Do to a batch what Lightning does between the loader and `training_step`."""
        trainer: Any = self._trainer
        has_hook = is_overridden("on_before_batch_transfer", trainer.datamodule)
        hooks = trainer.datamodule if has_hook else trainer.lightning_module
        batch = hooks.on_before_batch_transfer(trainer.precision_plugin.convert_input(batch), 0)
        return trainer.strategy.batch_to_device(batch)

    def _names(self) -> dict[str, str]:
        names = super()._names()
        logged = self._trainer.fit_loop.epoch_loop._results.values()
        if not self.prefix and any(result.meta.name == "train_loss" for result in logged):
            names["train_loss"] = "gene_train_loss"
        return names

    def _log(self) -> None:
        """Write to the loggers directly: `LightningModule.log` would drop the steps between `log_every_n_steps`."""
        if self._tracker is None:  # a validation outside the training
            return
        is_new = self._update_score()
        values = self._values()
        self._trainer.callback_metrics.update({name: torch.tensor(value) for name, value in values.items()})
        if is_new:
            for logger in self._trainer.loggers:
                logger.log_metrics(values, step=self._global_step())

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """Tell the module's hooks that it is training, and drop what they log about the probe."""
        trainer = self._trainer
        attributes = vars(trainer.lightning_module)
        loggers = trainer.loggers
        stage = trainer.state.stage
        attributes.update(log=_ignore, log_dict=_ignore)
        trainer.loggers = [DummyLogger()]
        trainer.training = True
        try:
            yield
        finally:
            del attributes["log"], attributes["log_dict"]
            trainer.loggers = loggers
            trainer.state.stage = stage


def _batches_per_epoch(trainer: Trainer) -> int | None:
    batches = trainer.num_training_batches
    return int(batches) if math.isfinite(batches) else None


def _manual_weight(given: float, mean: float) -> float:
    """Return the whole number, or the reciprocal of one, by which `training_step` has multiplied the `mean` loss."""
    if mean == 0 or not math.isfinite(given + mean):
        return 1.0
    ratio = given / mean
    if ratio > 0:
        weight = round(ratio) if ratio > 1 else 1 / round(1 / ratio)
        if math.isclose(weight, ratio, rel_tol=0.01):
            return weight
    raise UserError(
        f"manual_backward was given {given:.4g} where GeneCallback's `loss` is {mean:.4g}, so the length of the step "
        "is unknown: let `loss` return the loss that is trained on, before any division by the number of batches"
    )


def _training_loss(module: LightningModule, batch: Any) -> Tensor:
    takes_index = len(inspect.signature(module.training_step).parameters) > 1
    output = module.training_step(batch, 0) if takes_index else module.training_step(batch)
    loss = output.get("loss") if isinstance(output, Mapping) else output
    if not isinstance(loss, Tensor):
        raise UserError("training_step returned no loss for the probe: give GeneCallback a `loss`")
    return loss


def _ignore(*_: Any, **__: Any) -> None:
    """Stand in for `LightningModule.log`."""
