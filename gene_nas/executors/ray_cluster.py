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
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import search_spaces
from gene_nas.errors import UserError
from gene_nas.executors.protocol import Node

_TOKEN = secrets.token_hex(32)  # one for the process, since Ray reads it once
_CONNECT_SECONDS = 7
_UNUSED_STARTERS = "start_api_server", "start_monitor", "start_log_monitor"
_PACKAGES = [str(Path(__file__).parents[1]), *search_spaces.__path__]

_logger = logging.getLogger(__name__)


@contextmanager
def private_environment() -> Iterator[None]:
    """Set the environment in which a new Ray listens on loopback only, needs a token, and contacts no other host."""
    with tempfile.TemporaryDirectory(prefix="gene-nas-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # without it, a head looks up cloud metadata
        switches = {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),  # it would move with HOME
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: take loopback as the node's address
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


@contextmanager
def local(machine: Node) -> Iterator[list[Node]]:
    """Run a private Ray with the cores and GPUs of `machine`, and yield its one node."""
    options = {"num_cpus": machine.cpus, "num_gpus": machine.gpus, "include_dashboard": False}
    with private_environment(), _loopback_only(), _without_unused_services(), _connected("local", **options) as nodes:
        yield nodes


@contextmanager
def _without_unused_services() -> Iterator[None]:
    """Start a head without the processes that a search never talks to, which take half of its start-up.

    They are the dashboard's server, the autoscaler, the forwarder of logs and the exporter of metrics. `ray.init` has
    no switch for them, so their starters are stubbed. A later Ray that names them otherwise just starts them again.
    """
    from ray._private import node, utils

    stubs: list[tuple[Any, str, Any]] = [(node.Node, name, None) for name in _UNUSED_STARTERS]
    stubs.append((utils, "get_dashboard_dependency_error", ImportError()))  # as in Ray's minimal installation
    with ExitStack() as stack:
        for owner, name, result in stubs:
            if hasattr(owner, name):
                stack.enter_context(patch.object(owner, name, return_value=result))
        yield


@contextmanager
def _loopback_only() -> Iterator[None]:
    """Keep Ray on loopback even if the program imported it earlier, which is when Ray reads its environment."""
    was_imported = "ray" in sys.modules
    from ray._private import ray_constants

    before = ray_constants.ENABLE_RAY_CLUSTER if was_imported else not ray_constants.IS_WINDOWS_OR_OSX
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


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
        raise UserError("this process is already connected to Ray: call ray.shutdown() first, or give workers=1")
    try:
        try:
            with _keeping_sigterm():
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except (ConnectionError, RuntimeError) as error:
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
