"""What `torch.cuda` has under other names than Plait's."""

from __future__ import annotations

from plait._C import Device, MemoryStats, cuda, ops

Gpu = Device | str | int | None


def _stats(device: Gpu) -> MemoryStats:
    is_index = device is None or isinstance(device, int)
    return ops.memory_stats(f"cuda:{device or 0}" if is_index else str(device))


def synchronize(device: Gpu = None) -> None:
    """Waits for all devices."""
    ops.synchronize()


def empty_cache() -> None:
    for index in range(cuda.device_count()):
        ops.empty_cache(Device("cuda", index))


def memory_allocated(device: Gpu = None) -> int:
    return _stats(device).allocated_bytes


def max_memory_allocated(device: Gpu = None) -> int:
    return _stats(device).peak_bytes
