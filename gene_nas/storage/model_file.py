"""`model.safetensors`: a network's tensors, and as JSON all that builds it again. docs/train.md describes it."""

from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from gene_nas.errors import UserError
from gene_nas.storage.folder import decode, encode
from gene_nas.storage.migrations import model_1_to_2
from gene_nas.tasks.interface import Interface
from search_spaces import NetworkShape

_KEY, _NOUN = "gene_nas", "a model from `gene-nas train`"
_MIGRATIONS = {1: model_1_to_2}


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    """What builds a saved network again."""

    space: str | None  # a built-in one's name, or None for the user's own: the file never names code
    arch: str
    shape: NetworkShape
    interface: Interface
    seed: int = 0  # it built the network, and draws again any random tensor that the state leaves out
    sample_outputs: list[float] | None = None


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
