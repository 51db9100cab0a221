"""A simulated GPU for a CPU-only torch. Import it before any backward pass, in a process that uses no real GPU.

Tensors on `fake:0` belong to torch's PrivateUse1 backend, and their memory is the CPU's: DLPack relabels them, and each
kernel is the CPU's. So the dispatcher, vmap, autocast and autograd's device thread all run as they do for a GPU.

It refuses mixed devices, `.numpy()` and a CPU generator, and notes each kernel and each wait of the host. In the guise
of CUDA or of MPS, it has the faults that are reported of that backend's kernels. It cannot show the faults that
nobody has reported, nor a GPU's rounding or speed. An error in a backward pass aborts the process under a backend that
is written in Python, so a faulty backward kernel gives NaN here, where the real one may raise.
"""

import ctypes
import inspect
import traceback
import warnings
from collections import Counter
from functools import cache, partial

import torch
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

from gene_nas.devices.choosing import BACKENDS
from gene_nas.devices.cuda import Cuda
from gene_nas.devices.mps import Mps

kernels, waits = Counter(), Counter()  # by operation; by operation and calling line
generator = torch.Generator()
error = None  # once set, every kernel raises it, as after an illegal access
_recording = None  # the kernels of a graph that is being captured


class _Simulated:
    dispatch_key = "PrivateUse1"

    def count(self):
        return 1

    def why_unusable(self, index):
        return None

    def name(self, device):
        return "Simulated GPU"

    details = name

    def has_native_bfloat16(self, device):
        return False

    def memory(self, device):
        return 16 * 2**30

    def generator(self, device):
        return generator

    def synchronize(self, device):
        _wait("synchronize")

    def release_memory(self):
        pass

    def staged(self, tensor):
        return tensor


class FakeMps(_Simulated, Mps):
    pass


class FakeCuda(_Simulated, Cuda):
    is_automatic = False

    def capture(self, device, work):
        """A replay runs the recorded kernels on the recorded memory, with the recorded numbers, and no Python."""
        global _recording
        work()
        _recording = launches = []
        try:
            result = work()
        finally:
            _recording = None
        for *_, outputs in launches:  # a capture computes nothing
            for output in filter(torch.is_floating_point, outputs.values()):
                output.fill_(torch.nan)

        def replay():
            kernels["replay"] += 1
            with torch.no_grad():
                for launch, outputs in launches:
                    results = _leaves(launch())
                    for position, output in outputs.items():
                        output.copy_(results[position])

        return replay, result


def reset(guise):
    """Become a sound device of this kind, `cuda` or `mps`, with its counts at zero."""
    global error
    BACKENDS["fake"], error = {"cuda": FakeCuda, "mps": FakeMps}[guise](), None
    kernels.clear()
    waits.clear()


class _Module(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def manual_seed_all(self, seed):
        generator.manual_seed(seed)

    def get_rng_state(self, device=None):
        return generator.get_state()

    def set_rng_state(self, state, device=None):
        generator.set_state(state)


_setup_privateuseone_for_python_backend("fake", _Module())
reset("cuda")
DEVICE, aten, _Key = torch.device("fake", 0), torch.ops.aten, torch._C.DispatchKey
_CPU_KEYS, _DLPACK_CPU, _DLPACK_OTHER = torch._C.DispatchKeySet(_Key.CPU), 1, 12
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_METADATA = {"as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex", "set_", "is_set_to"}
_ALLOCATING = {"empty", "empty_strided", "resize_"}
_WAITING = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "unique_dim", "bincount"}
_WAITING |= {"_linalg_eigh", "_linalg_svd"}
_INDEXING = {"index", "index_put_", "_index_put_impl_"}  # these take indices from the CPU
_COMPOSITE = {"convolution", "convolution_backward", "copy_", "native_layer_norm", "native_group_norm"}
_MPS_NEEDS_CONTIGUOUS = {"native_batch_norm_backward", "avg_pool2d_backward", "_adaptive_avg_pool2d_backward"}


def _is_mps():
    return isinstance(BACKENDS["fake"], Mps)


def _leaves(value):
    """Torch's own tree functions would take most of the time."""
    return [leaf for part in value for leaf in _leaves(part)] if type(value) in (list, tuple) else [value]


def _map(function, value):
    return type(value)([_map(function, part) for part in value]) if type(value) in (list, tuple) else function(value)


def _relabel(tensor, kind):
    capsule = torch._C._to_dlpack(tensor)
    ctypes.c_int.from_address(_pointer(capsule, b"dltensor") + 8).value = kind
    return torch._C._from_dlpack(capsule)


def _host(tensor):
    """An empty tensor may be an `out=`, which must be able to grow."""
    if tensor.is_cpu:
        return tensor if _recording is None else tensor.clone()  # a graph keeps the number, not its place
    return _relabel(tensor, _DLPACK_CPU) if tensor.numel() else torch.empty(tensor.shape, dtype=tensor.dtype)


def _wait(what):
    if _recording is not None:
        raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
    places = (f"{frame.f_code.co_filename}:{line}" for frame, line in traceback.walk_stack(inspect.currentframe()))
    waits[what, next((each for each in places if "/torch/" not in each and __file__ not in each), "backward")] += 1


def _admit(op, args, kwargs, given):
    """Refuse what a GPU refuses, and count the rest."""
    name = op._opname
    if error:
        raise error
    if any(isinstance(each, torch.Generator) for each in (*args, *kwargs.values())):
        raise RuntimeError(f"{op}: expected a 'fake' device type for generator but found 'cpu'")
    if any(t.is_cpu and (t.ndim or name == "copy_") for t in given):
        if name != "copy_" and not (name in _INDEXING and not args[0].is_cpu):
            raise RuntimeError(f"{op}: expected all tensors to be on the same device, but found fake:0 and cpu")
        if name != "copy_" or args[0].is_cpu or args[2:] != (True,) or _recording is not None:
            _wait("to host" if args[0].is_cpu else "to device")
    elif name in _WAITING or (name in _INDEXING and any(t.dtype == torch.bool for t in given[1:])):
        _wait(name)
    elif name not in _ALLOCATING:
        kernels[name] += 1


@cache
def _traits(op):
    positions = [i for i, formal in enumerate(op._schema.arguments) if str(formal.type) == "Tensor"]
    return torch.Tag.nondeterministic_seeded in op.tags, positions


def _launch(op, args, kwargs):
    """Run the CPU's kernel, with the device's generator and its known faults."""
    name = op._opname
    is_random, tensor_positions = _traits(op)
    if is_random:
        outer = torch.get_rng_state()
        torch.set_rng_state(generator.get_state())
        try:
            return op(*args, **kwargs)
        finally:
            generator.set_state(torch.get_rng_state())
            torch.set_rng_state(outer)
    has_numbers = any(isinstance(args[i], int | float) for i in tensor_positions if i < len(args))
    result = (op.overloadpacket if has_numbers else op)(*args, **kwargs)  # as in `x % 9`
    if _is_mps():
        if name in _MPS_NEEDS_CONTIGUOUS and not args[1].is_contiguous():
            _leaves(result)[0].fill_(torch.nan)
    elif name == "avg_pool2d_backward" and any(args[4]) and not args[1].is_contiguous():
        result.copy_(result.roll(args[4][0], -1))
    elif name.startswith("index_add") or ("adaptive" in name and name.endswith("backward")):
        kernels["atomic additions"] += 1
    return result


def _kernel(op, *args, **kwargs):
    with torch._C.DisableTorchFunction():
        if op._opname in _METADATA:
            return op.redispatch(_CPU_KEYS, *args, **kwargs)
        given = [each for each in _leaves((*args, *kwargs.values())) if isinstance(each, torch.Tensor)]
        _admit(op, args, kwargs, given)
        if op._opname == "resize_":
            return _resize(*args, **kwargs)
        hosts = {id(tensor): _host(tensor) for tensor in given}
        originals = {id(hosts[id(tensor)]): tensor for tensor in given}
        args = _map(lambda x: hosts.get(id(x), x), args)
        kwargs = {name: torch.device("cpu") if name == "device" else hosts.get(id(x), x) for name, x in kwargs.items()}
        result = _launch(op, args, kwargs)
        if _recording is not None and op._opname not in _ALLOCATING:
            leaves = enumerate(_leaves(result))
            outputs = {i: t for i, t in leaves if isinstance(t, torch.Tensor) and id(t) not in originals}
            _recording.append((partial(_launch, op, args, kwargs), outputs))
        return _map(partial(_on_device, originals), result)


def _on_device(originals, result):
    if not isinstance(result, torch.Tensor):
        return result
    if (original := originals.get(id(result))) is not None:
        if original.shape != result.shape:
            _set(original, _relabel(result, _DLPACK_OTHER))
        return original
    if result.dtype == torch.float64 and _is_mps():
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64")
    return _relabel(result, _DLPACK_OTHER)


def _set(tensor, new):
    set_storage = aten.set_.source_Storage_storage_offset
    set_storage.redispatch(_CPU_KEYS, tensor, new.untyped_storage(), 0, new.shape, new.stride())


def _resize(tensor, size, memory_format=None):
    if list(tensor.shape) != list(size):
        _set(tensor, _relabel(torch.empty(size, dtype=tensor.dtype, memory_format=memory_format), _DLPACK_OTHER))
    return tensor


def _clone(storage, plain=torch.UntypedStorage.clone):
    """For `deepcopy`. A Python backend has no allocator, and torch would crash."""
    if storage.device != DEVICE:
        return plain(storage)
    host = torch.empty(storage.nbytes(), dtype=torch.uint8)
    ctypes.memmove(host.data_ptr(), storage.data_ptr(), storage.nbytes())
    return _relabel(host, _DLPACK_OTHER).untyped_storage()


def _autocast(op, dtype, *args, **kwargs):
    def cast(value):
        is_eligible = isinstance(value, torch.Tensor) and value.is_floating_point() and value.dtype != torch.float64
        return value.to(dtype) if is_eligible else value

    autocast = torch._C.DispatchKeySet(_Key.AutocastPrivateUse1)
    with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(autocast):
        return op(*_map(cast, args), **kwargs)


def _gates(inputs, hidden, input_bias, hidden_bias):
    return (inputs, hidden) if input_bias is None else (inputs + input_bias, hidden + hidden_bias)


def _lstm_cell(inputs, hidden, cell, input_bias=None, hidden_bias=None):
    with torch._C.DisableTorchFunction():
        admit, forget, update, output = sum(_gates(inputs, hidden, input_bias, hidden_bias)).chunk(4, 1)
        cell = forget.sigmoid() * cell + admit.sigmoid() * update.tanh()
        return output.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


def _gru_cell(inputs, hidden, state, input_bias=None, hidden_bias=None):
    with torch._C.DisableTorchFunction():
        inputs, hidden = (each.chunk(3, 1) for each in _gates(inputs, hidden, input_bias, hidden_bias))
        new = (inputs[2] + (inputs[0] + hidden[0]).sigmoid() * hidden[2]).tanh()
        return new + (inputs[1] + hidden[1]).sigmoid() * (state - new), state.new_empty(0)


def _cudnn_layer(kernel, keys, *args):
    with torch._C.DisableTorchFunction():
        outputs = kernel.call_boxed(keys, *args)
        if outputs[0].requires_grad and not (args[6] or args[0].is_cpu or _is_mps()):
            outputs[0].register_hook(lambda gradient: gradient * torch.nan)
        return outputs


torch.UntypedStorage.clone = _clone
_library, _rest = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
for _full in filter(lambda name: name.startswith("aten::"), torch._C._dispatch_get_all_op_names()):
    _name, _, _overload = _full.removeprefix("aten::").partition(".")
    if torch._C._dispatch_has_kernel_for_dispatch_key(_full, "CPU") or (_name in _COMPOSITE and not _overload):
        _op = getattr(getattr(aten, _name), _overload or "default")
        _library.impl(_op, partial(_kernel, _op), "PrivateUse1")
_library.impl("_thnn_fused_lstm_cell", _lstm_cell, "AutogradPrivateUse1")
_library.impl("_thnn_fused_gru_cell", _gru_cell, "AutogradPrivateUse1")
with warnings.catch_warnings(action="ignore"):  # that a kernel is overridden
    for _op in (aten.lstm.input, aten.gru.input):
        _layer = partial(_cudnn_layer, torch.library.get_kernel(_op, "CPU"))
        _library.impl(_op, _layer, "CompositeImplicitAutograd", with_keyset=True)
    # So `to` keeps a model's parameters, as it does for a real GPU, and an optimiser that holds them stays valid.
    _library.impl("_has_compatible_shallow_copy_type", lambda a, b: a.layout == b.layout, "CompositeImplicitAutograd")
_rest.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
for _op, _dtype in {
    aten.conv2d: torch.bfloat16,
    aten.linear: torch.bfloat16,
    aten.cross_entropy_loss: torch.float,
}.items():
    _library.impl(_op.default, partial(_autocast, _op.default, _dtype), "AutocastPrivateUse1")
