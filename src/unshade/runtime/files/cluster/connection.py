"""Connect to a Ray cluster, and run tasks on it that survive the loss of a worker."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError, RayTaskError

from unshade.errors import BackendError, ConfigError
from unshade.runtime.files.cluster.worker import RunSettings, TaskOutcome, run_task

CONNECT_TIMEOUT_SECONDS = 5
POLL_SECONDS = 0.5
MAX_ATTEMPTS = 4
MAX_TASK_CPUS = 8
"""One conversion uses about this many cores, so a larger node gets several workers."""
Value = TypeVar("Value")

logger = logging.getLogger(__name__)


class TaskCancelledError(Exception):
    """The run is ending, so the task's result is not needed."""


@contextmanager
def connect_cluster(address: str) -> Iterator[None]:
    """Connect to a running cluster until the block ends. A connection that the program already has is used as it is.

    Args:
        address: the head node's HOST:PORT, or "auto" for the cluster that this machine is a node of.

    Raises:
        ConfigError: `address` has another form.
        BackendError: the cluster cannot be reached, or this machine is not one of its nodes.
    """
    if ray.is_initialized():
        yield
        return
    if address != "auto":
        _check_address(address)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    terminate_handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
    except Exception as error:  # Ray raises ConnectionError, RuntimeError, ValueError and its own types.
        ray.shutdown()
        raise BackendError(f"`cluster={address}`: cannot be joined: {_summarise_error(error)}") from error
    finally:
        with suppress(ValueError, TypeError):  # Ray replaces the handler, but only in the main thread.
            signal.signal(signal.SIGTERM, terminate_handler)
    try:
        yield
    finally:
        ray.shutdown()


def _check_address(address: str) -> None:
    """Fail at once where Ray would retry for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port and parts.netloc == address):
            raise ValueError
    except ValueError:
        raise ConfigError(f"`cluster={address}`: expected the head node's HOST:PORT, or auto") from None
    try:
        socket.create_connection((parts.hostname, parts.port), CONNECT_TIMEOUT_SECONDS).close()
    except OSError as error:
        raise BackendError(f"`cluster={address}`: no Ray cluster answers: {error.strerror or error}") from error


def _summarise_error(error: Exception) -> str:
    lines = str(error.cause if isinstance(error, RayTaskError) else error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


class TaskPool:
    """Runs the functions of `worker.py` with `settings`, on the connected cluster. Any thread may use it.

    Attributes:
        worker_count: the number of tasks that the cluster can run at once.

    Raises:
        BackendError: no node has a CPU for tasks.
    """

    def __init__(self, settings: RunSettings) -> None:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        nodes = [node for node in nodes if node.get("CPU", 0) >= 1]
        if not nodes:
            raise BackendError("the cluster has no node with a CPU for tasks")
        gpu_nodes = [node for node in nodes if node.get("GPU", 0) >= 1 and settings.spec.backend != "onnxruntime"]
        nodes = gpu_nodes or nodes
        cpu_count = max(1, min(MAX_TASK_CPUS, *(int(node["CPU"] // node.get("GPU", 1)) for node in nodes)))
        self.worker_count = sum(int(node["GPU"] if gpu_nodes else node["CPU"] // cpu_count) for node in nodes)
        self._settings = settings
        # By default, Ray ends a worker after each task that uses a GPU.
        self._remote_task = ray.remote(num_cpus=cpu_count, num_gpus=1 if gpu_nodes else 0, max_retries=0, max_calls=0)(
            run_task
        )
        self._is_closed = threading.Event()

    def run_task(
        self, function: Callable[..., Value], *arguments: Any, on_lost: Callable[[], None] = lambda: None
    ) -> tuple[Value, list[tuple[int, str]]]:
        """Run a task, again if its worker is lost, and wait for it.

        Args:
            function: the task.
            arguments: its own arguments.
            on_lost: called before each repetition. It may modify `arguments`.

        Returns:
            The function's result, and the level and text of each message that it logged.

        Raises:
            BackendError: the task's worker was lost `MAX_ATTEMPTS` times, or failed unexpectedly.
            TaskCancelledError: `cancel_tasks` was called.
            Exception: the one in the task's `TaskOutcome`.
        """
        for attempt in range(1, MAX_ATTEMPTS + 1):
            try:
                outcome: TaskOutcome[Value] = self._wait_for_task(function, arguments)
                break
            except RayError as error:
                if isinstance(error, RayTaskError) or attempt == MAX_ATTEMPTS:
                    raise BackendError(f"a worker failed: {_summarise_error(error)}") from error
                logger.warning("a worker was lost, and its work is done again")
                on_lost()
        if isinstance(outcome.value, Exception):
            raise outcome.value
        return outcome.value, outcome.messages

    def cancel_tasks(self) -> None:
        """Stop every task that is queued or running, and reject later ones."""
        self._is_closed.set()

    def _wait_for_task(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if self._is_closed.is_set():
            raise TaskCancelledError
        reference = self._remote_task.remote(function, self._settings, *arguments)
        while not ray.wait([reference], timeout=POLL_SECONDS)[0]:
            if self._is_closed.is_set():
                ray.cancel(reference, force=True)
                raise TaskCancelledError
        return ray.get(reference)
