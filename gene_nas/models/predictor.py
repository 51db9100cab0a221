"""A trained network with its preprocessing, as users take it away."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gene_nas.devices import in_float64
from gene_nas.errors import UserError
from gene_nas.gradients.losses import logits
from gene_nas.gradients.samples import call
from gene_nas.metrics.batch_mixing import mixes_batch, one_at_a_time
from gene_nas.metrics.fast_paths import without_fast_paths
from gene_nas.metrics.validation import probabilities
from gene_nas.models.new_samples import made_up_batch
from gene_nas.spec import Recipe
from gene_nas.storage.model_file import InputFormat
from gene_nas.tasks.images.batches import resized
from gene_nas.tasks.images.image_set import WHITE
from gene_nas.tasks.images.pixels import OUTLIER_LIMITS
from gene_nas.tasks.interface import Interface
from gene_nas.tasks.seeding import seeded
from gene_nas.tasks.tables.features import TableFeatures
from gene_nas.tasks.tables.text import tokenized
from gene_nas.tasks.task import Task, reference_tensor, try_model

_SAMPLE_OUTPUTS = 10
_TRIED_SAMPLES = 16
_MOST_MEAN_IN_FLOAT32 = 1e3  # in deviations of a regression's target
_DEVIATIONS_IN_FLOAT32 = 1e-30, 1e30


class Predictor(nn.Module):
    """A network that takes the task's tensors as they are, and gives its logits or its numbers.

    Attributes:
        network: The trained network.
        class_names: The label of each logit, in the type that it had; None for a regression.
        input_shape: The shape of one sample.
    """

    logit_bias: Tensor  # what training under class weights has added to the network's logits

    def __init__(self, network: nn.Module, interface: Interface) -> None:
        super().__init__()
        self.network, self.interface = network, interface
        self.class_names, self.input_shape = interface.labels, interface.shape.input_shape
        if interface.decision.class_weights:
            bias = reference_tensor(network).new_tensor(interface.decision.logit_bias(interface.shape.outputs))
            self.register_buffer("logit_bias", bias, persistent=False)

    def classify(self, outputs: Tensor) -> Tensor:
        """Return the class number that `predict` picks for each row of this model's outputs.

        It is the likeliest class, unless the model has class weights or a threshold.
        """
        shares = probabilities(outputs.detach().cpu().double().reshape(len(outputs), -1), self.interface)
        return torch.from_numpy(self.interface.decision.classes(shares.numpy())).to(outputs.device)

    def forward(self, *inputs: Any, **named_inputs: Any) -> Tensor:
        return self._run(*inputs, **named_inputs)

    def _run(self, *inputs: Any, **named_inputs: Any) -> Tensor:
        with without_fast_paths():
            if self.interface.mixes_batch:
                return one_at_a_time(self._logits, (inputs, named_inputs))
            return self._logits((inputs, named_inputs))

    def _logits(self, arguments: tuple[tuple[Any, ...], dict[str, Any]]) -> Tensor:
        inputs, named_inputs = arguments
        outputs = logits(self.network(*inputs, **named_inputs))
        return outputs - self.logit_bias if self.interface.decision.class_weights else outputs

    def _in_own_units(self, outputs: Tensor) -> Tensor:
        """Give a regression's outputs the scale of its target, in float64 if float32 cannot hold that."""
        mean, deviation = self.interface.target_scale
        least, most = _DEVIATIONS_IN_FLOAT32
        if abs(mean) <= _MOST_MEAN_IN_FLOAT32 * deviation and least < deviation < most:
            return outputs * deviation + mean
        outputs = in_float64(outputs)
        # The ONNX exporter would round a plain number to float32.
        factor, offset = (
            torch.tensor([each], dtype=torch.float64, device=outputs.device) for each in (deviation, mean)
        )
        return outputs * factor + offset


class ImagePredictor(Predictor):
    """From images of shape (batch, 1 or 3, height, width) to one logit for each of `class_names`.

    Pixels are floats from 0 to 1, or bytes. Images of another size than `input_shape` are stretched to it.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: nn.Module, interface: Interface) -> None:
        super().__init__(network, interface)
        images = interface.images
        assert images
        self.input_shape, self.pixel_range, self._size = images.input_shape, images.pixel_range, images.network_size
        for name in ("mean", "deviation"):
            self.register_buffer(name, torch.tensor(getattr(images, name))[:, None, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or images.shape[1] not in (1, 3):
            raise UserError(f"expected images of shape (batch, 1 or 3, height, width), not {tuple(images.shape)}")
        pixels = images.to(self.mean.dtype) * (WHITE if images.is_floating_point() else 1)
        pixels = pixels.clamp(*OUTLIER_LIMITS)  # as in training
        if pixels.shape[1] > self.input_shape[0]:
            pixels = pixels.mean(1, keepdim=True)
        if pixels.shape[2:] != self.input_shape[1:]:
            pixels = F.interpolate(pixels, self.input_shape[1:], mode="bilinear", antialias=True)  # as Pillow does
        outputs = self._run((resized(pixels, self._size) - self.mean) / self.deviation)
        return outputs.reshape(-1, self.interface.shape.outputs)  # an exported `squeeze` drops a batch of one


class TablePredictor(Predictor):
    """From rows that `encode` made to a logit for each class, or to one number in the target's own units.

    That number is float64 if the target lies beyond the range of float32, or varies too little for its size.
    """

    precision: Tensor  # empty, and of the network's type

    def __init__(self, network: nn.Module, interface: Interface) -> None:
        super().__init__(network, interface)
        table = interface.table
        assert table
        self.features = TableFeatures(table)
        self.columns = list(table.columns)
        self.input_shape = (table.size,)
        self.register_buffer("precision", reference_tensor(network), persistent=False)

    def encode(self, frame: Any) -> Tensor:
        """Return a data frame's rows as the model takes them: one or more numbers for each of `columns`."""
        assert self.interface.table
        return torch.from_numpy(self.interface.table.encode(frame))

    def forward(self, rows: Tensor) -> Tensor:
        features = self.features(rows).to(self.precision.dtype)
        outputs = self._run(features).reshape(-1, self.interface.shape.outputs)
        return outputs if self.class_names else self._in_own_units(outputs)


class TextPredictor(Predictor):
    """From the tokens that `encode` made to a logit for each class, or to one number in the target's own units."""

    def encode(self, texts: Iterable[str]) -> dict[str, Tensor]:
        """Return texts as the model takes them, as in `model(**model.encode(["a text"]))`."""
        assert self.interface.text
        return tokenized([texts] if isinstance(texts, str) else texts, self.interface.text.tokenizer)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        outputs = self._run(input_ids, attention_mask)
        return outputs if self.class_names else self._in_own_units(outputs)


def shipped_interface(network: nn.Module, task: Task, recipe: Recipe) -> Interface:
    """Return the task's interface, with whether this network must be given one sample at a time."""
    inputs, _ = next(task.chunks(task.train, recipe, reference_tensor(network), _TRIED_SAMPLES))
    is_mixed = mixes_batch(network, inputs)
    if is_mixed:
        one_at_a_time(partial(try_model, network), inputs)  # which refuses a network that needs a larger batch
    return replace(task.interface(recipe), mixes_batch=is_mixed)


def make_predictor(network: nn.Module, interface: Interface) -> Predictor:
    """Wrap a network in the preprocessing that its interface describes, in evaluation mode."""
    if interface.images:
        return ImagePredictor(network, interface).eval()
    if interface.table:
        return TablePredictor(network, interface).eval()
    if interface.text:
        return TextPredictor(network, interface).eval()
    return Predictor(network, interface).eval()


@torch.no_grad()
def sample_outputs(predictor: Predictor, formats: Sequence[InputFormat] | None) -> list[float] | None:
    """Return the first outputs for fixed noise, on the CPU. A model that is built again from code is known by them."""
    with seeded(0):
        if predictor.interface.input_dtype:
            outputs = predictor(_noise(predictor, getattr(torch, predictor.interface.input_dtype)))
        elif formats:
            try:
                outputs = call(predictor, made_up_batch(formats, 2))
            except Exception:  # several inputs may have to fit each other, which noise does not
                return None
        else:
            return None
    return in_float64(outputs).nan_to_num().flatten()[:_SAMPLE_OUTPUTS].tolist()


def _noise(predictor: Predictor, dtype: torch.dtype) -> Tensor:
    noise = torch.from_numpy(np.random.RandomState(0).rand(1, *predictor.input_shape))
    if dtype.is_floating_point:
        return noise.to(next(predictor.network.parameters()).dtype)
    return noise.round().to(dtype)
