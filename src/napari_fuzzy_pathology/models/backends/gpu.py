"""Use a GPU safely: one thread at a time, at the requested precision, and only if it works."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch.nn import functional

DEVICE_LOCK = threading.RLock()  # Two threads on an Apple GPU crash the process.


@contextmanager
def lock_for_inference(*, exact: bool) -> Iterator[None]:
    """Hold the device. NVIDIA's float32 is ``exact`` only with TF32 disabled."""
    cudnn: Any = torch.backends.cudnn
    backends = (cudnn.conv, torch.backends.cuda.matmul) if exact else ()
    with DEVICE_LOCK, torch.inference_mode():
        previous = [backend.fp32_precision for backend in backends]
        for backend in backends:
            backend.fp32_precision = "ieee"
        try:
            yield
        finally:
            for backend, precision in zip(backends, previous, strict=True):
                backend.fp32_precision = precision


@cache
def is_usable(device: str) -> bool:
    """Run a few convolutions, and warn of a failure.

    PyTorch lists GPUs that it has no kernels for, and some GPUs give NaN in half precision.
    """
    try:
        if _can_convolve(device):
            return True
        cause = "it gives NaN in half precision"
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
    warnings.warn(f"The GPU {device!r} cannot be used ({cause}), so the CPU is.", stacklevel=2)
    return False


def _can_convolve(device: str) -> bool:
    with lock_for_inference(exact=False):
        maps = torch.ones((4, 3, 64, 64), dtype=torch.float16, device=device)
        for size in (7, 3, 1):
            kernel = maps.new_full((64, maps.shape[1], size, size), 0.01)
            maps = functional.conv2d(maps.contiguous(memory_format=torch.channels_last), kernel)
        return bool(maps.isfinite().all())
