"""`model.safetensors`: a network's tensors, and as JSON all that builds it again. docs/train.md describes it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from torch import Tensor, nn

from gene_nas.errors import UserError
from gene_nas.training.classifier import Preprocessing
from search_spaces import NetworkShape

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"

_KEY = "gene_nas"


@dataclass(frozen=True, kw_only=True)
class Description:
    space: str | None  # a built-in one's name, or None for the user's own: the file never names code
    arch: str
    shape: NetworkShape
    preprocessing: Preprocessing
    class_names: list[str]
    seed: int = 0  # it built the network, and draws again any random tensor that the state leaves out
    sample_logits: list[float] | None = None


def pack(network: nn.Module, description: Description) -> bytes:
    from safetensors.torch import save

    tensors = {name: each.cpu().contiguous().clone() for name, each in network.state_dict().items()}  # none is shared
    return save(tensors, {_KEY: json.dumps({"format_version": FORMAT_VERSION} | asdict(description))})


def unpack(path: Path) -> tuple[dict[str, Tensor], Description]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt") as file:
            fields = json.loads(file.metadata()[_KEY])
            if (version := fields.pop("format_version")) == FORMAT_VERSION:
                steps = {name: tuple(value) for name, value in fields["preprocessing"].items()}
                fields |= {"shape": NetworkShape(**fields["shape"]), "preprocessing": Preprocessing(**steps)}
                return {name: file.get_tensor(name) for name in file.keys()}, Description(**fields)  # noqa: SIM118
    except (SafetensorError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise UserError(f"{path} is not a whole model from `gene-nas train`: {error!r}") from error
    raise UserError(f"{path} has format version {version}, and this gene-nas reads {FORMAT_VERSION}: upgrade it")
