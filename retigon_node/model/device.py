"""Chooses the device."""

import ctypes
from typing import Literal

from retigon_node.errors import DeviceError


def _driver_has_gpu() -> bool:
    """Ask the driver itself, so that a machine without one never pays for importing torch."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def choose_device(wanted: Literal["auto", "cpu", "cuda"]) -> Literal["cpu", "cuda"]:
    if wanted != "cpu" and _driver_has_gpu():
        import torch

        if torch.cuda.is_available():
            return "cuda"
    if wanted == "cuda":
        raise DeviceError(
            "The device is set to cuda, but no usable GPU was found. "
            "Check the driver with nvidia-smi and that torch is a CUDA build, or set the device to auto."
        )
    return "cpu"
