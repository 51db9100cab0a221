"""Someone's own models, as a `SearchSpace`."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from search_spaces.copying import copied
from search_spaces.protocol import ArchitectureError, NetworkShape, Size

Factory = Callable[[int], nn.Module]

_IMAGES = 2  # of a trial pass


class Adapted(nn.Module):
    """Gives a model so many of the channels, in the default memory layout that `view` needs, and takes its logits."""

    def __init__(self, model: nn.Module, channels: int) -> None:
        super().__init__()
        self.model, self.channels, self.training = model, channels, model.training

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.model(images[:, : self.channels].clone(memory_format=torch.contiguous_format))
        logits = outputs.get("logits", outputs) if isinstance(outputs, Mapping) else getattr(outputs, "logits", outputs)
        logits = logits[0] if isinstance(logits, tuple | list) else logits
        if not isinstance(logits, Tensor):
            raise TypeError(f"it returns a {type(outputs).__name__} with no logits")
        return logits[None] if logits.ndim == 1 == len(images) else logits  # `squeeze` drops a batch of one


class ModelFamily:
    """Named factories, each taking the number of classes, for images of one `(height, width)`.

    Of a shape, only `classes` is used. `grey` says that an image's three channels are equal: a model then gets
    one of them if it can take that, and else all three.
    """

    name = "models"

    def __init__(self, factories: Mapping[str, Factory], image_size: tuple[int, int], grey: bool = False) -> None:
        self._factories, self._names = dict(factories), list(factories)
        self._image_size, self._channels = image_size, (1, 3) if grey else (3,)
        self._sizes: dict[tuple[str, int], Size] = {}

    def __len__(self) -> int:
        return len(self._names)

    def arch(self, index: int) -> str:
        if not 0 <= index < len(self):
            raise ArchitectureError(f"index {index} is out of range: the models are numbered 0 to {len(self) - 1}")
        return self._names[index]

    def index(self, arch: str) -> int:
        if arch not in self._factories:
            raise ArchitectureError(f"unknown model {arch!r}: choose from {', '.join(self._names)}")
        return self._names.index(arch)

    def build(self, arch: str, shape: NetworkShape) -> nn.Module:
        """A copy of what the factory returns, so that training changes no part that the models share."""
        self.index(arch)
        refusals = []
        for channels in self._channels:
            model = self._factories[arch](shape.classes)
            if not isinstance(model, nn.Module):
                raise TypeError(f"its factory returned a {type(model).__name__}, not an nn.Module")
            adapted = Adapted(model, channels)
            try:
                self._try(adapted, shape.classes)
            except Exception as error:
                refusals.append(f"{' x '.join(map(str, (channels, *self._image_size)))} ({error})")
            else:
                return copied(adapted)
        raise ValueError(f"it fails on images of {' or '.join(refusals)}")

    def size(self, arch: str, shape: NetworkShape) -> Size:
        """From one pass of the model. The multiply-adds are those that torch counts, which leaves out biases."""
        if (arch, shape.classes) not in self._sizes:
            with torch.random.fork_rng([]):
                model = self.build(arch, shape)
                with FlopCounterMode(display=False) as counter:
                    model.eval()(self._blank(model))
            parameters = sum(each.numel() for each in model.parameters() if each.requires_grad)
            self._sizes[arch, shape.classes] = Size(parameters, counter.get_total_flops() // (2 * _IMAGES))
        return self._sizes[arch, shape.classes]

    def neighbours(self, arch: str) -> list[str]:
        return [name for name in self._names if name != arch]

    def is_connected(self, arch: str) -> bool:
        return True

    @torch.no_grad()
    def _try(self, model: nn.Module, classes: int) -> None:
        """One pass, which also gives lazy layers their weights. Every layer keeps its mode."""
        modes = {module: module.training for module in model.modules()}
        try:
            found = tuple(model.eval()(self._blank(model)).shape)
        finally:
            for module, training in modes.items():
                module.training = training
        if found != (_IMAGES, classes):
            raise ValueError(f"for {_IMAGES} of them it returns {found}, not logits of the shape {_IMAGES, classes}")

    def _blank(self, model: nn.Module) -> Tensor:
        return torch.zeros(_IMAGES, 3, *self._image_size, device=next((p.device for p in model.parameters()), None))
