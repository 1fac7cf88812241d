"""Device selection, and contexts that set torch's device, thread count and determinism."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from kge_pyg.errors import InputError, format_option
from kge_pyg.memory import get_free_memory


def choose_device(name: str | torch.device) -> torch.device:
    """Return the device called `name`. "auto" is a CUDA GPU if there is one, and otherwise the CPU."""
    text = str(name).strip().lower().replace("gpu", "cuda")
    if text == "auto":
        text = "cuda" if torch.cuda.is_available() else "cpu"
    device_type, _, index = text.partition(":")
    if device_type not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise InputError(f"Expected the device auto, cpu, cuda or cuda:N, got {str(name)!r}.")
    if device_type == "cpu":
        return torch.device("cpu")
    if int(index or 0) >= (gpu_count := torch.cuda.device_count()):
        raise InputError(
            f"There is no {text}: torch finds {gpu_count} CUDA GPUs. Use {format_option('device', 'cpu')}."
        )
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


@contextmanager
def use_device(module: torch.nn.Module, device: torch.device | None) -> Iterator[None]:
    """Move `module` to `device` for the duration of the context. `None` leaves it where it is."""
    original_device = next((tensor.device for tensor in module.state_dict().values()), device)
    device = device or original_device
    try:
        if device != original_device:
            module.to(device)
        with _use_gpu(device) if device and device.type == "cuda" else nullcontext():
            yield
    except torch.cuda.OutOfMemoryError as error:
        raise InputError(
            f"{device} ran out of memory. Decrease {format_option('dim')}, or use "
            f"{format_option('device', 'cpu')}."
        ) from error
    finally:
        if device != original_device:
            module.to(original_device)


@contextmanager
def _use_gpu(device: torch.device) -> Iterator[None]:
    """Make `device` current, and select ordered sums: CUDA's `index_add_` otherwise adds atomically."""
    # The debug mode is the same switch as `use_deterministic_algorithms`, which imports the compiler.
    original_mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(original_mode or "warn")
    try:
        with torch.cuda.device(device):
            yield
    finally:
        torch.set_deterministic_debug_mode(original_mode)


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Run torch and the kernels on one thread for the duration of the context."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def get_free_device_memory(device: torch.device) -> int:
    """Return the number of bytes that this process can still allocate on `device`."""
    if device.type != "cuda":
        return get_free_memory()
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached_bytes
