"""Starting a private Ray on this machine, or joining the user's."""

import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import search_spaces
from gene_nas.errors import UserError
from gene_nas.executors.protocol import Node

_TOKEN = secrets.token_hex(32)  # one for the process, since Ray reads it once
_CONNECT_SECONDS = 7
_LONGEST_SOCKET_FOLDER = 35  # bytes: a socket's path may have 103 on macOS, of which Ray adds 68
_PACKAGES = [str(Path(__file__).parents[1]), *search_spaces.__path__]

_is_imported_privately = False
_logger = logging.getLogger(__name__)


@contextmanager
def private_environment() -> Iterator[None]:
    """Set the environment in which a new Ray listens on loopback only, needs a token, and contacts no other host."""
    with tempfile.TemporaryDirectory(prefix="gene-nas-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # without it, a head looks up cloud metadata
        switches = {
            "HOME": home,
            "USERPROFILE": home,  # which Windows reads in its place
            "PYTHONUSERBASE": site.getuserbase(),  # it would move with HOME
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: take loopback as the node's address
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would pack the folder and install it anew
            "RAY_TMPDIR": _socket_folder(),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "RAY_worker_niceness": "0",  # at Ray's 15, any other busy process slows a worker thirty times
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": _TOKEN,
        }
        with environment(switches):
            yield


@contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    """Set environment variables for the processes that are started within, and restore them afterwards."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


def can_start_privately() -> bool:
    """Say whether `local` can be used. Ray reads its switches as it is imported, so nobody else may have done that."""
    if "ray" not in sys.modules:
        return find_spec("ray") is not None
    return _is_imported_privately and not sys.modules["ray"].is_initialized()


@contextmanager
def local(machine: Node) -> Iterator[list[Node]]:
    """Run a private Ray with the cores and GPUs of `machine`, and yield its one node."""
    global _is_imported_privately
    if not can_start_privately():
        raise UserError("a private Ray cannot start in a process that has imported Ray with other settings")
    _is_imported_privately = True
    options = {
        "num_cpus": machine.cpus,
        "num_gpus": machine.gpus,
        "resources": {"TPU": 0},  # Ray would ask the cloud's metadata server about any that it found
        "include_dashboard": False,
    }
    with private_environment(), _connected("local", **options) as nodes:
        yield nodes


def _socket_folder() -> str:
    """Return the temporary folder for Ray. A scheduler's may be too long for the paths of Ray's sockets."""
    folder = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    if sys.platform == "win32" or len(os.fsencode(folder)) <= _LONGEST_SOCKET_FOLDER:
        return folder
    return "/tmp"


@contextmanager
def joined(address: str, sources: list[str]) -> Iterator[list[Node]]:
    """Join the cluster at `address`, and yield its nodes. Raises `UserError` if no cluster answers.

    The nodes are sent this package's source, and the modules and packages at the paths `sources`.
    """
    if address != "auto":
        _require_listener(address)
    modules = list(dict.fromkeys([*_PACKAGES, *sources]))
    with _connected(address, runtime_env={"py_modules": modules, "excludes": ["__pycache__"]}) as nodes:
        yield nodes


def _require_listener(address: str) -> None:
    """Raise `UserError` unless a gRPC server answers at `address`. Ray itself would keep trying for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("expected HOST:PORT, ray://HOST:PORT or auto")
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
        if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
            _check_health(parts.netloc)
    except (OSError, ValueError) as error:
        raise UserError(f"no Ray cluster answers at {address}: {error}") from error


def _check_health(target: str) -> None:
    """Make gRPC's standard health check. A server that declines it, for want of a token, still speaks gRPC."""
    try:
        import grpc
    except ImportError:  # Ray joins without it
        _logger.warning("Without the extra `cluster`, a port that is not Ray's takes minutes to be refused.")
        return

    with grpc.insecure_channel(target, options=[("grpc.enable_http_proxy", 0)]) as channel:  # as Ray connects
        try:
            channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=_CONNECT_SECONDS)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                raise TimeoutError("timed out") from error
            if error.code() == grpc.StatusCode.UNAVAILABLE:
                raise ValueError("something else listens there. Give the port of `ray start --head`") from error


@contextmanager
def _connected(address: str, **options: Any) -> Iterator[list[Node]]:
    import ray

    if ray.is_initialized():
        raise UserError("this process is already connected to Ray: call ray.shutdown() first")
    try:
        try:
            with _keeping_sigterm():
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except Exception as error:  # Ray raises a bare one when its start times out
            if address == "local":
                raise UserError(f"Ray could not start, so try again, or leave out `workers`: {error}") from error
            raise UserError(f"could not connect to Ray at {address}: {error}") from error
        resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        yield [Node(int(each.get("CPU", 0)), int(each.get("GPU", 0))) for each in resources]
    finally:
        ray.shutdown()


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Restore the program's SIGTERM handler, which Ray's start replaces with one that exits."""
    handler, was_sent = signal.getsignal(signal.SIGTERM), False
    try:
        yield
    except SystemExit as ending:
        was_sent = ending.code == signal.SIGTERM
        raise
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
            if was_sent:
                signal.raise_signal(signal.SIGTERM)
