"""Thread parallelism over the CPUs that this process may use."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

MAX_THREADS = 16
_BUFFERED_ITEMS_PER_THREAD = 4


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use, within its affinity and its container's quota."""
    return math.ceil(min(os.process_cpu_count() or 1, read_cpu_quota()))


@cache
def read_cpu_quota(
    cgroup_root: Path = Path("/sys/fs/cgroup"), membership_path: Path = Path("/proc/self/cgroup")
) -> float:
    """Return the lowest CPU quota of this process's cgroups and their ancestors, or else infinity.

    Args:
        cgroup_root: The mount point of the cgroup file systems, of version 1 or 2.
        membership_path: The file that lists the process's cgroups.
    """
    quotas = [math.inf]
    with suppress(OSError, ValueError):
        for line in membership_path.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            file_names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            cgroup = Path(name.lstrip("/"))
            for directory in (cgroup_root / controllers / path for path in (cgroup, *cgroup.parents)):
                # Without a quota the files are missing, or hold "max" or -1.
                with suppress(OSError, ValueError):
                    text = " ".join((directory / file_name).read_text() for file_name in file_names)
                    quota, period = map(int, text.split())
                    quotas.append(quota / period if quota > 0 else math.inf)
    return min(quotas)


def get_thread_count() -> int:
    """Return the size of the thread pool: one thread per CPU, up to `MAX_THREADS`."""
    return min(get_cpu_count(), MAX_THREADS)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, in order, computed on a thread pool.

    Only a few items per thread are submitted ahead of the consumer, which bounds memory use. An exception
    from `function` is re-raised, and cancels the items that have not started.
    """
    thread_count = get_thread_count()
    pool = ThreadPoolExecutor(thread_count)
    try:
        yield from pool.map(function, items, buffersize=_BUFFERED_ITEMS_PER_THREAD * thread_count)
    finally:
        pool.shutdown(cancel_futures=True)
