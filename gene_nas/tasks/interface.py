"""What a trained model takes and gives. It is saved with the weights, so that the model works without its task."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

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
        channels, height, width = self.input_shape
        colours = "grey" if channels == 1 else "RGB"
        scale = "from 0 (black) to 1 (white)"
        if self.pixel_range not in ((0, 1), (0, WHITE)):
            scale += ", which stand for {:g} and {:g} in your data".format(*self.pixel_range)
        return f"float32 of shape (batch, {channels}, {height}, {width}), {colours}, {scale}"


@dataclass(frozen=True, kw_only=True)
class Interface:
    """The inputs and outputs of a trained model. With neither `images` nor `table`, it takes tensors as they are."""

    shape: TaskShape
    gives: Literal["logits", "probability", "numbers"]
    class_names: list[str] | None = None
    images: ImageFormat | None = None
    table: Preparation | None = None
    target: str | None = None  # the name of a table's target column
    target_scale: tuple[float, float] = (0.0, 1.0)  # the mean and the deviation that a regression's target lost
    input_dtype: str | None = "float32"  # of plain tensors; None if the model takes several

    def describe_input(self) -> str:
        if self.images:
            return self.images.describe()
        if self.table:
            return f"float32 of shape (batch, {len(self.table.columns)}), one number for each column that is used"
        if self.input_dtype is None:
            return "the tensors that it was trained on, batch first"
        return f"{self.input_dtype} of shape ({', '.join(map(str, ('batch', *self.shape.input_shape)))})"

    def about(self) -> dict[str, Any]:
        """Return what an exported model carries with it, as plain values."""
        about = {"input": self.describe_input(), "class_names": self.class_names}
        return (
            about | {"target": self.target, "columns": [asdict(each) for each in self.table.used]}
            if self.table
            else about
        )
