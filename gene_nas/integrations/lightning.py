"""Gene in a Lightning training."""

import inspect
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from gene_nas.errors import UserError, needs_extra
from gene_nas.integrations.monitor import GeneMonitor, gradient_norm

with needs_extra("lightning", "the callback for Lightning"):
    from lightning.pytorch import Callback, LightningModule, Trainer
    from lightning.pytorch.loggers.logger import DummyLogger
    from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy

__all__ = ["GeneCallback"]


class GeneCallback(GeneMonitor, Callback):
    """Logs `gene`, `train_loss` and `u_sgd` after each epoch, for the loggers and for other callbacks to monitor.

    The loss is the one that `training_step` returns, on a probe from the training loader. If the module logs a
    `train_loss` of its own, the probe's is named `gene_train_loss`. The arguments are those of `GeneMonitor`.

    Raises:
        UserError: When training starts, if Gene cannot be measured for the data, the loss or the optimiser.

    Example:
        trainer = Trainer(callbacks=[GeneCallback(), EarlyStopping("gene")])
    """

    _trainer: Trainer

    @property
    def state_key(self) -> str:
        """The key of the measurements in a checkpoint. Callbacks with different prefixes keep theirs apart."""
        return f"GeneCallback{self.prefix}"

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if isinstance(trainer.strategy, DeepSpeedStrategy | FSDPStrategy | ModelParallelStrategy):
            raise UserError(f"{type(trainer.strategy).__name__} shards the model, and GeneCallback needs it whole")
        if len(trainer.optimizers) != 1:
            raise UserError(f"GeneCallback follows one optimiser, and this module has {len(trainer.optimizers)}")
        if not pl_module.automatic_optimization and self.loss is None:
            raise UserError(
                "under manual optimisation, training_step would train on the probe: "
                "give GeneCallback a `loss`, a function of the module and a batch that returns the mean loss"
            )

        def prepare(batch: Any) -> Any:
            batch = pl_module._on_before_batch_transfer(trainer.precision_plugin.convert_input(batch))
            return trainer.strategy.batch_to_device(batch)

        self._trainer = trainer
        loader = trainer.train_dataloader
        self._start(pl_module, trainer.optimizers[0], loader, _training_loss, prepare, trainer.global_step)

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Optimizer) -> None:
        limit = None if trainer.gradient_clip_algorithm == "value" else trainer.gradient_clip_val
        may_skip = getattr(trainer.precision_plugin, "scaler", None) is not None
        norm = gradient_norm(optimizer) if limit or may_skip else 0.0
        if math.isfinite(norm) or not may_skip:
            self._count_step(limit / norm if limit and norm > limit else 1.0)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if self._is_due(trainer.global_step):
            self._log(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._stop()

    def _log(self, trainer: Trainer) -> None:
        """Write to the loggers directly: `LightningModule.log` would drop the steps between `log_every_n_steps`."""
        is_new = self._update_score(trainer.global_step)
        if self.score is None:
            return
        values = self._named(self.score)
        results = trainer.fit_loop.epoch_loop._results
        if "train_loss" in values and any(result.meta.name == "train_loss" for result in results.values()):
            values["gene_train_loss"] = values.pop("train_loss")
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in values.items()})
        if is_new:
            for logger in trainer.loggers:
                logger.log_metrics(values, step=trainer.global_step)

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """Drop what `training_step` logs about the probe."""
        module, loggers = self._trainer.lightning_module, self._trainer.loggers
        vars(module).update(log=_ignore, log_dict=_ignore)
        self._trainer.loggers = [DummyLogger()]
        try:
            yield
        finally:
            del vars(module)["log"], vars(module)["log_dict"]
            self._trainer.loggers = loggers


def _training_loss(module: LightningModule, batch: Any) -> Tensor:
    takes_index = len(inspect.signature(module.training_step).parameters) > 1
    output = module.training_step(batch, 0) if takes_index else module.training_step(batch)
    loss = output.get("loss") if isinstance(output, Mapping) else output
    if not isinstance(loss, Tensor):
        raise UserError("training_step returned no loss for the probe: give GeneCallback a `loss`")
    return loss


def _ignore(*_: Any, **__: Any) -> None:
    """Stand in for `LightningModule.log`."""
