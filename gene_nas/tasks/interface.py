"""What a trained model takes and gives. It is saved with the weights, so that the model works without its task."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from gene_nas.tasks.classes import Decision, Label, LabelType, typed_labels
from gene_nas.tasks.images.image_set import WHITE
from gene_nas.tasks.tables.preparation import Preparation
from search_spaces import TaskShape


@dataclass(frozen=True, kw_only=True)
class ImageFormat:
    """Images of `input_shape` are brought to `network_size` and normalised. The statistics are on a scale to 255."""

    input_shape: tuple[int, int, int]  # channels, height and width
    network_size: tuple[int, int]
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    pixel_range: tuple[float, float] = (0, WHITE)  # the training data's own values for black and white

    def describe(self) -> str:
        """Say what the channels and the values of an input mean."""
        colours = "grey" if self.input_shape[0] == 1 else "RGB"
        text = f"{colours}, from 0 (black) to 1 (white)"
        if self.pixel_range in ((0, 1), (0, WHITE)):
            return text
        return text + ", which stand for {:g} and {:g} in your data".format(*self.pixel_range)

    def preparation(self) -> dict[str, Any]:
        """Return the steps by which `predict` makes an image file the model's input, and the values that they name."""
        channels, height, width = self.input_shape
        steps = [
            f"Decode a JPEG at the smallest of its scales 1, 1/2, 1/4 and 1/8 that leaves each side at least "
            f"{max(height, width)} pixels, as Pillow's draft does.",
            "Turn the image upright by its EXIF orientation.",
            "Lay it over white where it is transparent, and take it as RGB.",
            f"Stretch it to {width} pixels in width and {height} in height with an antialiased bilinear filter, "
            "which is Pillow's BILINEAR.",
            "Divide bytes by 255. Map deeper pixels so that the two values of pixel_range become 0 and 1.",
        ]
        if channels == 1:
            steps.append("Take the plain mean of the three channels.")
        return {"preparation": steps, "pixel_range": list(self.pixel_range)}


@dataclass(frozen=True, kw_only=True)
class TextFormat:
    """A row's text is its cells in `columns`, on a line each. `tokenizer` is the content of a `tokenizer.json`."""

    columns: tuple[str, ...]
    tokenizer: str = field(repr=False)

    def preparation(self) -> dict[str, Any]:
        """Return the steps by which `predict` makes texts the model's input, and the values that they name."""
        steps = [
            "Join a row's cells in the columns by line breaks, in that order.",
            "Encode the texts with the tokenizer, by the library tokenizers. It cuts off a long text and pads a batch.",
            "Give each encoding's ids as input_ids, and its attention_mask as attention_mask.",
        ]
        return {"preparation": steps, "columns": list(self.columns)}


@dataclass(frozen=True, kw_only=True)
class Interface:
    """The inputs and outputs of a trained model. Without `images`, `table` or `text`, it takes plain tensors."""

    shape: TaskShape
    gives: Literal["logits", "probability", "numbers"]
    class_names: list[str] | None = None
    label_type: LabelType = "str"  # that the labels had in Python
    decision: Decision = field(default_factory=Decision)
    images: ImageFormat | None = None
    table: Preparation | None = None
    text: TextFormat | None = None
    target: str | None = None  # the name of a table's target column
    target_scale: tuple[float, float] = (0.0, 1.0)  # the mean and the deviation that a regression's target lost
    input_dtype: str | None = "float32"  # of plain tensors; None if the model takes several
    mixes_batch: bool = False  # whether the network must be given one sample at a time

    @property
    def labels(self) -> list[Label] | None:
        """The label of each class, in the type that it had."""
        return typed_labels(self.class_names, self.label_type) if self.class_names else None

    @property
    def batch_name(self) -> str:
        """The first dimension of an exported model's inputs, as it is shown."""
        return "1" if self.mixes_batch else "batch"

    def describe_tensor(self, dtype: str, shape: Sequence[int]) -> str:
        """Say what type and shape an input has, given the shape of one sample."""
        return f"{dtype} of shape ({', '.join(map(str, (self.batch_name, *shape)))})"

    def describe_input(self) -> str:
        """Say what the model takes, as a module or as `model.pt2`."""
        if self.images:
            return f"{self.describe_tensor('float32', self.images.input_shape)}, {self.images.describe()}"
        if self.table:
            tensor = self.describe_tensor("float32", [self.table.size])
            return f"{tensor}, one or more numbers for each column that is used"
        if self.text:
            return f"input_ids and attention_mask, each int64 of shape ({self.batch_name}, tokens)"
        if self.input_dtype is None:
            return "the tensors that it was trained on, batch first"
        return self.describe_tensor(self.input_dtype, self.shape.input_shape)

    def describe_output(self) -> str:
        """Say what the model gives for each sample, in all its forms."""
        if self.target and not self.class_names:
            return f"{self.target}, in its own units"
        if not self.class_names:
            return "the predicted numbers"
        if self.shape.outputs > 1:
            return "a logit for each class"
        if self.gives == "probability":
            return "the probability of the second class"
        return "the logit of the second class"

    def about(self) -> dict[str, Any]:
        """Return what `model.pt2` carries with it, as plain values."""
        about: dict[str, Any] = {"input": self.describe_input(), "class_names": self.class_names}
        if self.decision.factors:
            about["decision_factors"] = list(self.decision.factors)
        if self.images:
            return about | self.images.preparation()
        if self.text:
            return about | self.text.preparation() | {"target": self.target, "tokenizer": self.text.tokenizer}
        if self.table:
            return about | {"target": self.target, "columns": msgspec.to_builtins(self.table.used)}
        return about
