"""Building the sources in `c/` with the system's compiler, once per user, and saying when it may be called."""

import ctypes
import hashlib
import logging
import os
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import platformdirs
import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from gene_nas.native.heap import keep_freed_memory

SWITCH = "GENE_NAS_NATIVE"

_SOURCE = Path(__file__).parent / "c" / "operations.c"
_INSTRUCTIONS = {"AVX2": ("-mavx2", "-mfma"), "AVX512": ("-mavx512f", "-mfma")}.get(
    torch.backends.cpu.get_cpu_capability()
)
_BUILD_SECONDS = 60
_HASH_BYTES = 32
# Each function takes so many arrays, then so many integers, and then so many real numbers.
_SIGNATURES = {
    "convolve": (7, 11, 0),
    "convolve_depthwise": (4, 7, 0),
    "convolve_depthwise_backward": (5, 8, 0),
    "normalise": (7, 3, 2),
    "normalise_backward": (7, 3, 0),
    "sum_terms": (2, 5, 0),
    "unit_forward": (6, 9, 2),
    "unit_backward": (11, 9, 0),
    "transpose": (2, 3, 0),
}

LANES = 16 if _INSTRUCTIONS and "-mavx512f" in _INSTRUCTIONS else 8  # numbers of channels must be multiples of this

logger = logging.getLogger(__name__)


@cache
def library() -> ctypes.CDLL | None:
    """Return the compiled operations, or None if this machine cannot build them. The reason is logged."""
    if _INSTRUCTIONS is None or os.name != "posix":
        logger.info("torch's own operations are used: the compiled ones need AVX2 and a POSIX system")
        return None
    try:
        compiler = shlex.split(os.environ.get("CC") or "cc")
        command = [*compiler, "-O2", "-shared", "-fPIC", "-ffp-contract=fast", *_INSTRUCTIONS, f"-DLANES={LANES}"]
        sources = b"".join(path.read_bytes() for path in sorted(_SOURCE.parent.glob("*.[ch]")))
        identity = repr(command).encode() + _run([*compiler, "--version"]) + sources
        name = f"operations-{hashlib.sha256(identity).hexdigest()[:16]}.so"
        try:
            return _load(command, platformdirs.user_cache_path("gene-nas") / "native" / name)
        except OSError:  # the cache is read-only, or its copy was built for another system
            with tempfile.TemporaryDirectory() as folder:
                return _load(command, Path(folder) / name)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        said = (getattr(error, "stderr", None) or b"").decode(errors="replace")
        logger.info("torch's own operations are used, since the compiled ones could not be built: %s %s", error, said)
        return None


def _run(command: list[str]) -> bytes:
    return subprocess.run(command, capture_output=True, check=True, timeout=_BUILD_SECONDS).stdout


def _is_whole(path: Path) -> bool:
    """Say whether a library is there and ends with its own hash. Loading a damaged one could kill the process."""
    if not path.exists():
        return False
    content = path.read_bytes()
    return hashlib.sha256(content[:-_HASH_BYTES]).digest() == content[-_HASH_BYTES:]


def _build(command: list[str], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:  # workers may build at the same time
        built = Path(folder) / path.name
        _run([*command, str(_SOURCE), "-o", str(built), "-lm"])
        content = built.read_bytes()
        built.write_bytes(content + hashlib.sha256(content).digest())  # a loader ignores what follows the library
        built.replace(path)


def _load(command: list[str], path: Path) -> ctypes.CDLL:
    if not _is_whole(path):
        _build(command, path)
    loaded = ctypes.CDLL(str(path))
    for name, (arrays, integers, reals) in _SIGNATURES.items():
        types = [ctypes.c_void_p] * arrays + [ctypes.c_long] * integers + [ctypes.c_double] * reals
        getattr(loaded, name).argtypes = types
    keep_freed_memory()
    return loaded


def run(name: str, arrays: tuple[Tensor | int | None, ...], *numbers: float) -> None:
    """Call a compiled function. An array is a tensor, an address or nothing, and must lie as the function expects."""
    addresses = [array.data_ptr() if isinstance(array, Tensor) else array for array in arrays]
    if getattr(library(), name)(*addresses, *numbers):
        raise MemoryError(f"there is no memory for the scratch space of {name}")


def is_enabled() -> bool:
    """Whether the compiled operations are wanted. They use one thread, so with more torch's own may be faster."""
    return torch.get_num_threads() == 1 and os.environ.get(SWITCH) != "0"


def is_available() -> bool:
    """Whether the compiled operations are wanted and can be had. Asking builds them, so ask last."""
    return is_enabled() and library() is not None


def is_eager() -> bool:
    """Whether operations simply run, with nothing that traces, transforms, counts or repeats them."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or forward_ad._current_level >= 0
        or torch._C._autograd._top_saved_tensors_default_hooks(True)  # a checkpoint runs its layers again, by torch
    )


def _are_plain(*tensors: Tensor | None) -> bool:
    """Whether each tensor that is given is ordinary float32 memory on the CPU."""
    for tensor in tensors:
        if tensor is not None and not (
            type(tensor) in (Tensor, nn.Parameter)
            and tensor.dtype is torch.float32
            and tensor.is_cpu
            and torch._C._has_storage(tensor)
            and not (tensor.is_nested or tensor.is_neg())
        ):
            return False
    return True


def accepts(images: Tensor, *others: Tensor | None) -> bool:
    """Whether the compiled operations could take these images, which must be channels-last, and the other tensors."""
    return is_eager() and _are_plain(images, *others) and images.is_contiguous(memory_format=torch.channels_last)


def accepts_once_copied(images: Tensor, *others: Tensor | None) -> bool:
    """Whether they could take these tensors, were it not that the images have torch's default layout."""
    is_default = is_eager() and _are_plain(images, *others) and images.ndim == 4 and images.is_contiguous()
    return is_default and not images.is_contiguous(memory_format=torch.channels_last)


def as_images(gradient: Tensor) -> Tensor | None:
    """Return an output's gradient as the compiled operations take it, or None if the backward pass needs torch's.

    Only those can be differentiated again, or take a batch of gradients.
    """
    if torch.is_grad_enabled() or not (is_eager() and _are_plain(gradient)):
        return None
    return gradient.contiguous(memory_format=torch.channels_last)


def empty_images(like: Tensor, samples: int, channels: int, height: int, width: int) -> Tensor:
    """Return channels-last images of the type and on the device of `like`."""
    row = width * channels
    return like.new_empty_strided((samples, channels, height, width), (height * row, 1, row, channels))
