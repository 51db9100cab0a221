"""A task: the samples that a model learns from and is judged on, its loss and its optimiser."""

import copy
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from gene_nas.devices import send
from gene_nas.errors import UserError, require_range
from gene_nas.gradients.losses import IGNORED_CLASS, LossFn
from gene_nas.gradients.samples import apply, call, tensors
from gene_nas.spec import Recipe
from gene_nas.spec.schedules import ROW_DEFAULTS
from gene_nas.tasks.batches import Batches, SourceBatches
from gene_nas.tasks.classes import Decision, LabelType
from gene_nas.tasks.copies import find_copies
from gene_nas.tasks.images.built_in import BuiltInImages
from gene_nas.tasks.interface import Interface
from gene_nas.tasks.seeding import CPU, seeded
from gene_nas.tasks.sources import Pair, open_source
from gene_nas.tasks.splits import Relations, Split, joined, strata
from search_spaces import InputPreparation, TaskShape
from search_spaces.copying import copied_with

HELD_OUT = "held-out"

_MOST_COLUMNS = 64  # of inputs that may be equal by chance

Model = tuple[nn.Module, Optimizer | None]

_CLASS_LOSSES = (nn.CrossEntropyLoss, nn.NLLLoss, nn.MultiMarginLoss, F.cross_entropy, F.nll_loss, F.multi_margin_loss)
_PROBABILITY_LOSSES = (nn.BCELoss, F.binary_cross_entropy)
_BINARY_LOSSES = (nn.BCEWithLogitsLoss, F.binary_cross_entropy_with_logits, *_PROBABILITY_LOSSES)
_NUMBER_LOSSES = (
    *(nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss, nn.PoissonNLLLoss),
    *(F.mse_loss, F.l1_loss, F.huber_loss, F.smooth_l1_loss, F.poisson_nll_loss),
)


class Task:
    """The data, the loss and the optimiser of a search.

    Args:
        data: `(inputs, targets)` as tensors, arrays, data frames or lists; a `Dataset`; or a `DataLoader`. The model
            gets the inputs as they are, with real numbers in its own precision.
        validation: Samples in any of those forms, on which candidates are compared. Without them, a search that needs
            some splits them off `data`.
        test: Samples on which `train_model` judges the winner. Without them, a search leaves a fifth of `data` unseen.
        groups: A name or a number for each sample of `data`, such as its patient. A split keeps each group on one side.
        loss_fn: `loss_fn(outputs, targets)` for a batch. The default is cross-entropy.
        optimizer: A function from a model's parameters to a new optimiser. The default is the recipe's SGD.
        outputs: The number of classes or of predicted values, if the targets do not show it.
        class_names: A name for each class number, for reports and the saved model.

    Raises:
        ValueError: If the data has none of those forms, or `optimizer` is not a function.

    >>> task = Task((torch.randn(50, 8), torch.randn(50, 2)), loss_fn=nn.MSELoss())
    >>> task.input_shape, task.outputs
    ((8,), 2)
    """

    noun = "sample"
    defaults = ROW_DEFAULTS
    has_images = False  # whether the inputs are resized and augmented
    has_columns = False  # whether a split can name one
    may_mirror = False
    ensemble = 1  # how many finalists a trained model averages at most, unless the user says
    refits = False  # whether the model is trained on all samples after its test, likewise
    cross_validated_up_to = 0  # samples, likewise
    further_folds: tuple["Task", ...] = ()  # of a search that cross-validates; the task itself is the first
    built_in: BuiltInImages | None = None
    validation_name, test_name = "validation", "test"  # as their source calls them
    categorical: list[bool] | None = None  # for each column of `rows`
    rule = Split(join_copies=False)  # by which `split` sets samples aside
    threshold: float | None = None  # between two classes, once one has been chosen
    copied = 0  # how many of the samples that `split` parted are copies of others
    _set_aside: tuple[str, ...] = ()  # which of the validation and the test set `split` made
    _omissions: tuple[str, ...] = ()

    def __init__(
        self,
        data: Any,
        *,
        validation: Any = None,
        test: Any = None,
        groups: Any = None,
        loss_fn: LossFn | None = None,
        optimizer: Callable[[Any], Optimizer] | None = None,
        outputs: int | None = None,
        class_names: Sequence[str] | None = None,
    ) -> None:
        if optimizer is not None and not callable(optimizer):
            raise UserError("each model gets its own, so optimizer must be a function: lambda p: torch.optim.Adam(p)")
        if loss_fn is not None and (isinstance(loss_fn, type) or not callable(loss_fn)):
            raise UserError("loss_fn must be a function of the outputs and the targets, such as nn.MSELoss()")
        self.loss_fn, self.optimizer, self._outputs = loss_fn, optimizer, outputs
        self._class_names = None if class_names is None else [str(name) for name in class_names]
        self.train: Any = self._open(data)
        self.validation: Any = None if validation is None else self._open(validation)
        self.test: Any = None if test is None else self._open(test)
        require_range("the number of samples", len(self.train), 2)
        self._has_groups = groups is not None
        if self._has_groups:
            self.train = self.train.with_groups(groups)

    def _open(self, data: Any) -> Any:
        """Return the samples as a set, which has a length, `labels`, `part(positions)` and `fingerprint()`."""
        return open_source(data)

    @cached_property
    def _first_pair(self) -> Pair:
        with seeded(0):
            return self.train.read(slice(2))

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one sample's input. With several inputs, that of the first."""
        return tuple(tensors(self._first_pair[0])[0].shape[1:])

    @cached_property
    def has_classes(self) -> bool:
        """Whether the targets are classes. A loss that torch knows says so; with another, whole numbers are."""
        targets = self._first_pair[1]
        if self.loss_fn is None or self._loss_is(_CLASS_LOSSES):
            return True
        if not isinstance(targets, Tensor) or self._loss_is(_NUMBER_LOSSES):
            return False
        return targets[0].numel() == 1 if self._loss_is(_BINARY_LOSSES) else not targets.is_floating_point()

    @cached_property
    def outputs(self) -> int:
        """How many numbers a model gives for a sample: a logit for each class, or each value of a regression."""
        targets = tensors(self._first_pair[1])[0]
        if self._outputs:
            return self._outputs
        if not self.has_classes or self._loss_is(_BINARY_LOSSES):
            return math.prod(targets.shape[1:])
        if targets.is_floating_point() and targets[0].numel() > 1:  # probabilities
            return targets.shape[1]
        sets = (each for each in (self.train, self.validation, self.test) if each)
        return max(2, len(self._class_names or ()), 1 + int(max(each.highest_target for each in sets)))

    @property
    def class_names(self) -> list[str] | None:
        if not self.has_classes:
            return None
        return self._class_names or [str(number) for number in range(max(self.outputs, 2))]

    @cached_property
    def label_type(self) -> LabelType:
        """The type in which a trained model gives its labels back."""
        if self._class_names or not self.has_classes:
            return "str"
        targets = self._first_pair[1]
        is_truth = isinstance(targets, Tensor) and targets.dtype == torch.bool and self.outputs <= 2
        return "bool" if is_truth else "int"

    def _loss_is(self, losses: tuple[Any, ...]) -> bool:
        loss = self.loss_fn.func if isinstance(self.loss_fn, partial) else self.loss_fn
        return any(loss is each or (isinstance(each, type) and isinstance(loss, each)) for each in losses)

    def fingerprint(self) -> str:
        """Return a digest of the samples that a search may see, by which a resume knows them."""
        return "+".join(each.fingerprint() for each in (self.train, self.validation) if each)

    def with_columns(self, kinds: Mapping[str, str], are_plain: bool = False) -> Self:
        """Return the task with these kinds for some of its columns, and plain or full guesses for the others."""
        return self

    @property
    def column_kinds(self) -> dict[str, str]:
        """The kinds that were given, under the columns' own names."""
        return {}

    def find_split(self, given: Split, left_open: Collection[str]) -> Split:
        """Return the rule with the fields that are left open found out from the data. Only a table shows anything."""
        return given

    def spelled(self, rule: Split) -> Split:
        """Return the rule with its columns as the data spells them."""
        return rule

    def with_split(self, rule: Split) -> Self:
        """Return the task under this rule. Its own validation and test sets lose their copies of earlier samples."""
        task = copy.copy(self)
        task.rule = self.spelled(rule)
        if rule.join_copies:
            task._drop_copies("validation", self.validation_name, [task.train])
            task._drop_copies("test", self.test_name, [each for each in (task.train, task.validation) if each])
        return task

    def _drop_copies(self, role: str, name: str, earlier: list[Any]) -> None:
        samples = getattr(self, role)
        if not samples:
            return
        start = sum(map(len, earlier))
        is_new = self._copies([*earlier, samples])[start:] >= start
        self._keep(role, name, is_new, f"are copies of {self.noun}s that the model learns from")

    def _keep(self, role: str, name: str, counts: np.ndarray, reason: str) -> None:
        """Leave the samples that do not count out of a set, and note why."""
        if counts.all():
            return
        samples = getattr(self, role)
        setattr(self, role, samples.part(counts) if counts.any() else None)
        self._omissions += (
            f"Of the {len(samples):,} {name} {self.noun}s, {np.count_nonzero(~counts):,} {reason}, and do not count.",
        )

    def _copies(self, sets: list[Any]) -> np.ndarray:
        """Return for each sample of the sets, one after the other, the position of its first copy."""
        labels = [each.labels for each in sets]
        are_alike = all(each is not None and each.shape[1:] == labels[0].shape[1:] for each in labels)
        targets = np.concatenate(labels) if are_alike and sum(map(len, labels)) == sum(map(len, sets)) else None
        return find_copies(np.concatenate([each.keys for each in sets]), targets, self._columns(sets))

    def _columns(self, sets: list[Any]) -> Iterator[np.ndarray]:
        """Yield the columns of the sets' inputs, if each input is a short row."""
        first = self._first_pair[0]
        if not isinstance(first, Tensor) or first[0].numel() > _MOST_COLUMNS:
            return
        with seeded(0):
            parts = [each.read(slice(None))[0] for each in sets]
        if all(part.shape[1:] == first.shape[1:] for part in parts):
            yield from torch.cat([part.cpu().double().reshape(len(part), -1) for part in parts]).numpy().T

    def _relations(self, samples: Any) -> Relations:
        copies = samples.indices  # a weighted sampler draws a sample several times
        if self.rule.join_copies:
            copies = joined(copies, self._copies([samples]))
        return Relations(copies, samples.groups)

    def clusters(self, samples: Any) -> np.ndarray | None:
        """Number the samples of a set whose errors may be alike, or return None if all are independent."""
        return self._relations(samples).clusters()

    def holds_for(self, samples: Any) -> str:
        """Return what a figure on the task's validation or test samples holds for."""
        role = "test" if samples is self.test else "validation"
        if role not in self._set_aside:
            return f"{self.noun}s like those of the data's own {getattr(self, f'{role}_name')} set"
        if self._has_groups:
            return f"{self.noun}s of new groups"
        return self.rule.holds_for(self.noun)

    def notices(self) -> list[str]:
        """Return what must be known of the data before any figure on it is trusted."""
        return list(self._omissions)

    def split(self, holdout: float, validation: float = 0.0, fitted: Self | None = None, fold: int = 0) -> Self:
        """Return the task with a share of its samples held out for the test, and a share of the rest for validation.

        Both follow the task's rule. Whatever is fitted to the data is fitted to the samples that are left to train on,
        unless a table's preparation is to be that of the task `fitted`, so that networks keep their size.
        Each `fold` validates on other samples.
        """
        self._require_class_numbers()
        task = copy.copy(self)
        task._outputs = self.outputs
        relations = self._relations(self.train)
        task.copied = len(self.train) - len(pd.unique(relations.copies))
        if holdout:
            task.test, relations = task._set_apart(relations, holdout)
            task.test_name = HELD_OUT
            task._set_aside += ("test",)
        if validation:
            task.validation, relations = task._set_apart(relations, validation, fold)
            task._set_aside += ("validation",)
        task._refit(fitted)
        return task

    def _require_class_numbers(self) -> None:
        labels, ignored = self.train.labels, getattr(self.loss_fn, "ignore_index", IGNORED_CLASS)
        if labels is None or not self._wants_class_numbers or labels.size != len(self.train):
            return
        if len(wrong := labels[((labels < 0) & (labels != ignored)) | (labels != labels.astype(float).round())]):
            raise UserError(
                f"the targets hold {wrong[0]:g}, which is no class number: number the classes from 0, "
                "or give a regression its loss, as in Task(data, loss_fn=nn.MSELoss())"
            )

    def _set_apart(self, relations: Relations, share: float, fold: int = 0) -> tuple[Any, Relations]:
        """Take a share out of the training samples. Return it, or None if it is empty, and the rest's relations."""
        samples = self.train
        trains, held = relations.fold(strata(samples.labels, len(samples), self.has_classes), share, fold)
        self.train = samples.part(trains)
        return samples.part(held) if held.any() else None, relations.part(trains)

    def on_new_groups(self, holdout: float, fitted: Self) -> Self | None:
        """Return the task for the rule's second figure, if it has one. Its networks are those of the task `fitted`."""
        return None

    def _refit(self, fitted: Self | None) -> None:
        """Fit the preprocessing to the training samples."""

    def prepared(self, preparation: InputPreparation | None) -> Self:
        """Return the task with a candidate's own preparation of its inputs. Tensors are taken as they are."""
        return self

    def trained_on(self, samples: Any) -> Self:
        """Return the task with other training samples."""
        task = copy.copy(self)
        task.train = samples
        return task

    def with_threshold(self, threshold: float | None) -> Self:
        """Return the task whose models predict the second of two classes above this probability."""
        task = copy.copy(self)
        task.threshold = threshold
        return task

    def class_counts(self) -> list[int] | None:
        """Count the training samples of each class, if each sample has one."""
        labels, names = self.train.labels, self.class_names
        if not names or labels is None or labels.size != len(self.train):
            return None
        return np.bincount(labels[labels >= 0].astype(int), minlength=len(names)).tolist()

    def own_targets(self, samples: Any) -> np.ndarray | None:
        """Return a set's class numbers, or its numbers in their own units; None if it has no one row a sample."""
        labels = samples.labels
        if labels is None or labels.ndim > 2:
            return None
        if labels.size == len(samples):
            return labels.ravel().round().astype(int) if self.has_classes else labels.ravel().astype(float)
        if self.has_classes:
            return labels.argmax(1) if labels.dtype.kind == "f" else None
        return labels.astype(float)

    def rows(self, samples: Any) -> np.ndarray | None:
        """Return a set's inputs as a matrix, if each is one row of real numbers."""
        first = self._first_pair[0]
        if not (isinstance(first, Tensor) and first.is_floating_point() and first.ndim == 2):
            return None
        return torch.cat([inputs for inputs, _ in self.chunks(samples, Recipe(), torch.empty(0), 4096)]).numpy()

    def describe(self) -> list[str]:
        """Return a few lines on how the data was read."""
        return []

    def loss(self, recipe: Recipe, device: torch.device) -> LossFn | None:
        """Return the loss to train with, on the device. None stands for plain cross-entropy."""
        if not recipe.class_weights:
            return copy.deepcopy(self.loss_fn).to(device) if isinstance(self.loss_fn, nn.Module) else self.loss_fn
        if self.loss_fn is not None or not (counts := self.class_counts()):
            raise UserError("`class_weights` needs one class for each sample, and the default loss")
        weights = [sum(counts) / (len(counts) * count) if count else 0.0 for count in counts]
        return nn.CrossEntropyLoss(send(torch.tensor(weights), device))

    def decision(self, recipe: Recipe) -> Decision:
        """Return how a model that is trained by this recipe picks a class."""
        loss = self.loss(recipe, CPU) if recipe.class_weights else self.loss_fn
        weights = []
        if isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss) and loss.weight is not None:
            weights = loss.weight.tolist()
        if isinstance(loss, nn.BCEWithLogitsLoss) and loss.pos_weight is not None:
            weights = [1.0, *loss.pos_weight.flatten().tolist()]
        if not weights or len(weights) != len(self.class_counts() or ()):  # a tagger has no one class a sample
            return Decision(threshold=self.threshold)
        # A class without weight is never learned, so nothing about it is to be undone.
        return Decision(class_weights=tuple(weight or max(weights) for weight in weights), threshold=self.threshold)

    def batches(self, recipe: Recipe, seed: int, like: Tensor) -> Batches:
        """Return the probe and the training batches, on the device and in the precision of the parameter `like`."""
        return SourceBatches(self.train, recipe.batch_size, seed, partial(self._place, like))

    def chunks(self, samples: Any, recipe: Recipe, like: Tensor, size: int | None = None) -> Iterator[Pair]:
        """Yield one of the task's sets in order and unaugmented, as the network takes it."""
        size = size or recipe.batch_size
        for start in range(0, len(samples), size):
            with seeded(start):
                pair = samples.read(slice(start, start + size))
            yield self._place(like, pair)

    def _place(self, like: Tensor, pair: Pair) -> Pair:
        """Give real numbers the model's precision, and targets the type that the loss wants."""
        inputs, targets = pair
        if isinstance(targets, Tensor) and self._wants_class_numbers and targets.numel() == len(targets):
            is_whole = not targets.is_floating_point() or (targets == targets.long()).all()
            targets = targets.flatten().long() if is_whole else targets
        elif self._wants_real_targets:
            targets = apply(lambda tensor: tensor.to(like.dtype), targets)
        else:
            targets = apply(lambda t: t if t.is_floating_point() or t.dtype == torch.bool else t.long(), targets)
        pair = apply(lambda t: t.detach().to(like.dtype if t.is_floating_point() else t.dtype), (inputs, targets))
        return apply(lambda tensor: send(tensor, like.device), pair)

    @cached_property
    def _wants_class_numbers(self) -> bool:
        return self.loss_fn is None or self._loss_is(_CLASS_LOSSES)

    @cached_property
    def _wants_real_targets(self) -> bool:
        return self._loss_is((*_NUMBER_LOSSES, *_BINARY_LOSSES))

    def example(self, recipe: Recipe, like: Tensor) -> Pair:
        """Return a few fixed samples, as the network takes them."""
        return next(self.chunks(self.train, recipe, like, 4))

    def fingerprint_pair(self, recipe: Recipe) -> Callable[[Tensor], Pair]:
        """Return what gives the samples that a model is known by. It is called under the seed 0, before the build."""
        return partial(self.example, recipe)

    def shipped_example(self, like: Tensor) -> Any:
        """Return a few inputs, as the saved model takes them."""
        return self.example(Recipe(), like)[0]

    @property
    def suits_trees(self) -> bool:
        """Whether boosted trees can be fitted to the inputs that its networks get."""
        return False

    def shape(self, recipe: Recipe) -> TaskShape:
        return TaskShape(self.input_shape, self.outputs)

    def interface(self, recipe: Recipe) -> Interface:
        """Describe the inputs and outputs of a model that is trained by this recipe."""
        inputs, dtype = self._first_pair[0], None
        if isinstance(inputs, Tensor):
            dtype = "float32" if inputs.is_floating_point() else str(inputs.dtype).removeprefix("torch.")
        return Interface(
            shape=self.shape(recipe),
            gives="numbers"
            if not self.has_classes
            else "probability"
            if self._loss_is(_PROBABILITY_LOSSES)
            else "logits",
            class_names=self.class_names,
            label_type=self.label_type,
            decision=self.decision(recipe),
            input_dtype=dtype,
        )

    def adapt(self, build: Callable[[], Any], recipe: Recipe) -> Model:
        """Return a copy of what `build` gives, ready for this task's batches. Lazy layers get their weights."""
        model, optimizer = as_model(build())
        if any(map(nn.parameter.is_lazy, model.parameters())):
            try_model(model, self.example(recipe, reference_tensor(model))[0])
        return copied_with(model, optimizer)


def reference_tensor(model: nn.Module) -> Tensor:
    """Return an empty tensor on the model's device and in its precision."""
    weights = sorted((p for p in model.parameters() if p.is_floating_point()), key=lambda p: not p.requires_grad)
    return torch.empty(0, dtype=weights[0].dtype, device=weights[0].device) if weights else torch.empty(0, device=CPU)


def as_model(built: Any) -> Model:
    """Check what a space built: a model, or a model and its optimiser."""
    model, optimizer = built if isinstance(built, tuple | list) and len(built) == 2 else (built, None)
    if not isinstance(model, nn.Module) or not isinstance(optimizer, Optimizer | None):
        wrong = optimizer if isinstance(model, nn.Module) else model
        raise TypeError(f"the space returned a {type(wrong).__name__}: expected an nn.Module, or (model, optimiser)")
    return model, optimizer


@torch.no_grad()
def try_model(model: nn.Module, inputs: Any) -> Any:
    """Return the outputs of one pass in evaluation mode. Every layer keeps its mode."""
    modes = {module: module.training for module in model.modules()}
    try:
        return call(model.eval(), inputs)
    finally:
        for module, training in modes.items():
            module.training = training
