"""What this machine has to grade with. Nothing here imports torch."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from retigon_node.errors import DeviceError
from retigon_node.shipped import shipped

Wanted = Literal["auto", "cpu", "cuda"]

CUDA_EXTRA = ("torch", "timm", "segmentation_models_pytorch")
CGROUPS = Path("/sys/fs/cgroup")
MAX_CPU_WORKERS = 2
MAX_GPU_WORKERS = 8
MAX_THREADS = 8
GPU_WORKER_MEMORY = 2.5e9
GPU_WORKER_VIDEO_MEMORY = 2e9
OTHER_PROCESSES_MEMORY = 1e9


def _driver() -> ctypes.CDLL | None:
    """NVIDIA's driver, if it has a GPU to offer."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    count = ctypes.c_int()
    has_gpu = driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0
    return driver if has_gpu else None


def install_command(extra: str) -> str:
    """The command that adds an extra to this installation."""
    checkout = shipped("pyproject.toml")
    wanted = f"--editable '{checkout.parent}[{extra}]'" if checkout.exists() else f"'retigon-node[{extra}]'"
    return f"{sys.executable} -m pip install {wanted}"


def has_torch() -> bool:
    """Whether the `cuda` or the `train` extra is installed."""
    return all(map(find_spec, CUDA_EXTRA))


def idle_gpu(wanted: Wanted) -> str | None:
    """If there is a GPU that the node would use but for the `cuda` extra: a sentence with the command."""
    if wanted == "cpu" or has_torch() or not _driver():
        return None
    return (
        f"This machine has an NVIDIA GPU, but the cuda extra is not installed. Run: {install_command('cuda')}"
    )


def choose_device(wanted: Wanted) -> Literal["cpu", "cuda"]:
    """The device to try first; `open_runtime` proves it. Raises `DeviceError` if `cuda` cannot be had."""
    if wanted != "cpu" and has_torch() and _driver():
        return "cuda"
    if wanted == "cuda":
        cause = idle_gpu(wanted) or "No GPU was found. Check the driver with nvidia-smi."
        raise DeviceError(f"The device is set to cuda; with auto, the CPU would be used. {cause}")
    return "cpu"


def _limits(file: str) -> Iterator[list[int]]:
    """The numbers in a file of this process's control group, and of each above it that sets a limit."""
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # No limit reads "max".
                yield [int(word) for word in (CGROUPS / group / file).read_text().split()]


def usable_cores() -> int:
    """The cores that this process may run on, within its container's or unit's quota."""
    cores = os.process_cpu_count() or 1
    return min([cores, *(math.ceil(quota / period) for quota, period in _limits("cpu.max"))])


def usable_memory() -> int:
    """In bytes, within the container's or unit's limit."""
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([installed, *(limit for (limit,) in _limits("memory.max"))])


def free_video_memory() -> int:
    """In bytes, on the GPU that the workers will use; 0 if it does not answer."""
    driver, context, free, total = _driver(), ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
    if driver and driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0:
        driver.cuCtxSetCurrent(context)
        driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        driver.cuDevicePrimaryCtxRelease_v2(0)
    return free.value


def plan_workers(device: Literal["cpu", "cuda"], workers: int | None = None) -> tuple[int, int]:
    """How many workers to start, unless `workers` says so, and how many threads each gets."""
    cores = usable_cores()
    if not workers and device == "cuda":
        # Decoding and building reports take a worker far longer than the GPU takes, so there are several.
        in_memory = (usable_memory() - OTHER_PROCESSES_MEMORY) // GPU_WORKER_MEMORY
        on_gpu = free_video_memory() // GPU_WORKER_VIDEO_MEMORY
        workers = max(1, int(min(cores // 2, in_memory, on_gpu, MAX_GPU_WORKERS)))
    workers = workers or min(cores, MAX_CPU_WORKERS)
    return workers, min(MAX_THREADS, max(1, cores // workers))
