"""`model.safetensors`: a network's tensors, and as JSON all that builds it again.

docs/reference/formats.md describes it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from gene_nas.errors import UserError
from gene_nas.gradients.samples import Samples
from gene_nas.storage.folder import decode, encode
from gene_nas.storage.member import Member
from gene_nas.storage.migrations import model_1_to_2, model_2_to_3
from gene_nas.tasks.interface import Interface
from search_spaces import NetworkShape

_KEY, _NOUN = "gene_nas", "a model from `gene-nas train`"
_MIGRATIONS = {1: model_1_to_2, 2: model_2_to_3}


@dataclass(frozen=True, kw_only=True)
class InputFormat:
    """One of the tensors that a model takes, so that it can be fed and exported without its training data."""

    keyword: str | None  # None if it is passed by position
    dtype: str
    shape: tuple[int, ...]  # of one sample
    bounds: tuple[float, float]  # of a few training samples, between which an export is checked


def input_formats(example: Samples) -> list[InputFormat] | None:
    """Describe a batch's tensors. The result is None if they are nested, or if it holds anything else."""
    parts = example if isinstance(example, tuple | list) else [example]
    named = list(example.items()) if isinstance(example, Mapping) else [(None, part) for part in parts]
    if not all(isinstance(part, Tensor) and not part.is_complex() for _, part in named):
        return None
    formats = []
    for keyword, tensor in named:
        values = tensor.to_dense().cpu().double()
        values = values[values.isfinite()]
        bounds = (values.min().floor().item(), values.max().ceil().item()) if len(values) else (0, 1)
        dtype = str(tensor.dtype).removeprefix("torch.")
        formats.append(InputFormat(keyword=keyword, dtype=dtype, shape=tuple(tensor.shape[1:]), bounds=bounds))
    return formats


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    """What builds a saved network again."""

    space: str | None  # a built-in one's name, or None for the user's own: the file never names code
    arch: str
    shape: NetworkShape
    interface: Interface
    seed: int = 0  # it built the network, and draws again any random tensor that the state leaves out
    sample_outputs: list[float] | None = None
    inputs: list[InputFormat] | None = None  # of a model that takes neither images nor a table
    blueprint: dict[str, Any] | None = None  # what else its space needs, such as the configuration of a backbone
    members: list[Member] = field(default_factory=list)  # of an average, whose first is the network above

    @property
    def networks(self) -> list[Member]:
        """The members, or the one network."""
        return self.members or [Member(arch=self.arch, seed=self.seed, blueprint=self.blueprint)]


def pack(network: nn.Module, record: ModelRecord) -> bytes:
    tensors = {name: each.cpu().contiguous().clone() for name, each in network.state_dict().items()}  # none is shared
    return save(tensors, {_KEY: encode(record, len(_MIGRATIONS) + 1, indent=None)})


def unpack(path: Path) -> tuple[dict[str, Tensor], ModelRecord]:
    try:
        with safe_open(path, "pt") as file:
            text, tensors = file.metadata()[_KEY], {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, TypeError, KeyError) as error:
        raise UserError(f"{path} is not a whole model from `gene-nas train`: {error!r}") from error
    return tensors, decode(text, ModelRecord, _MIGRATIONS, path, _NOUN)
