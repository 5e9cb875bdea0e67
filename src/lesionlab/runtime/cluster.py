"""Distribution of work over the nodes of a Ray cluster."""

import logging
import os
import socket
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lesionlab.errors import InputError

MAX_RETRIES = 10
"""Applies to a task whose process or node dies. A task that raises an exception is not retried."""


@dataclass(frozen=True)
class Cluster:
    """The resources of a connected Ray cluster. Create one with `connect_cluster`."""

    node_count: int
    cpu_count: float
    """The CPUs of the smallest node. A task requests all of them, since it uses every core."""
    gpu_count: float

    def map_items[Context, Item, Result](
        self,
        function: Callable[[Context, Item], Result],
        context: Context,
        items: Iterable[Item],
        required_paths: Sequence[Path],
        gpu: bool = False,
    ) -> Iterator[Result]:
        """Run `function(context, item)` on the cluster for each of `items`.

        Args:
            function: A picklable function.
            context: The argument that all tasks have in common. It is sent to each node once.
            items: One item per task.
            required_paths: Paths that must exist on each node.
            gpu: Whether each task requires a GPU.

        Yields:
            The results, in the order of `items`.

        Raises:
            InputError: The cluster fails or lacks a required GPU, or a node cannot access one of
                `required_paths`. An `InputError` or `OSError` from `function` is re-raised unwrapped.
        """
        import ray

        if gpu and not self.gpu_count:
            raise InputError("The plan uses a GPU, and the Ray cluster has none. Add --device cpu.")
        resources = {"num_gpus": 1, "num_cpus": 1} if gpu else {"num_cpus": self.cpu_count}
        # Ray starts a new process per GPU task only if the GPU is requested here, not through `options`.
        task: Any = ray.remote(max_retries=MAX_RETRIES, **resources)(_run_task)
        arguments = function, ray.put(context), Path.cwd(), required_paths
        pending: deque[Any] = deque()

        def pop_oldest_result() -> Any:
            result = ray.get(pending[0])
            pending.popleft()
            return result

        try:
            for item in items:
                pending.append(task.remote(*arguments, item))
                if len(pending) > 8 * max(self.node_count, self.gpu_count):
                    yield pop_oldest_result()
            while pending:
                yield pop_oldest_result()
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, InputError | OSError):
                raise error.cause from None
            raise
        except ray.exceptions.RayError as error:
            raise InputError(
                f"The Ray cluster failed: {str(error).splitlines()[0]} Run the same command again to resume."
            ) from error
        finally:
            for reference in pending:
                ray.cancel(reference, force=True)


def _run_task[Context, Item, Result](
    function: Callable[[Context, Item], Result],
    context: Context,
    working_directory: Path,
    required_paths: list[Path],
    item: Item,
) -> Result:
    if working_directory.is_dir():
        os.chdir(working_directory)
    check_paths_visible(required_paths)
    return function(context, item)


def check_paths_visible(paths: Iterable[Path]) -> None:
    """Raise `InputError` if one of `paths` does not exist on this node."""
    for path in paths:
        if not path.exists():
            raise InputError(
                f"The node {socket.gethostname()} cannot access {path}. "
                "Put the data, the model and --out on a file system that all nodes share."
            )


@contextmanager
def connect_cluster(address: str | None) -> Iterator[Cluster | None]:
    """Connect to a Ray cluster for the duration of the context. An existing connection is reused.

    Args:
        address: The HOST:PORT of the head node, or None to run locally.

    Yields:
        The cluster, or None if `address` is None.

    Raises:
        InputError: Ray is not installed, or the cluster is unreachable, needs a token or has no CPUs.
    """
    if address is None:
        yield None
        return
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError as error:
        raise InputError(
            "--ray needs Ray. Install lesionlab with its extra: pip install '.[ray]'."
        ) from error
    is_new_connection = not ray.is_initialized()
    try:
        if is_new_connection:
            _probe_address(address)
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except ray.exceptions.AuthenticationError as error:
        raise InputError(
            f"The Ray cluster at {address} needs its token. Copy ~/.ray/auth_token from its head node."
        ) from error
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot connect to a Ray cluster at {address} ({error}). "
            "Set --ray to the HOST:PORT of its head node."
        ) from error
    try:
        node_resources = [
            node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")
        ]
        if not node_resources:
            raise InputError(f"The Ray cluster at {address} has no node with CPUs. Start a worker.")
        yield Cluster(
            len(node_resources),
            min(resources["CPU"] for resources in node_resources),
            sum(resources.get("GPU", 0) for resources in node_resources),
        )
    finally:
        if is_new_connection:
            ray.shutdown()


def _probe_address(address: str) -> None:
    """Raise `OSError` promptly if nothing listens at `address`; Ray would wait for minutes."""
    host, _, port = address.rpartition("/")[2].rpartition(":")
    if port.isdecimal():
        socket.create_connection((host.strip("[]"), int(port) % 2**16), timeout=10).close()
