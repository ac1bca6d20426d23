"""Refuse a job that cannot fit in memory, before it starts."""

from contextlib import suppress
from pathlib import Path

from diversa._errors import InputError

# Asking the system costs more than a small job does.
_ALWAYS_FITS = 64 * 2**20
# A container's limit, its use, and the file that says how much of that is cache; v2, then v1.
_CGROUPS = (
    ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache"),
)


def available() -> int:
    """The bytes that a job may take: nine tenths of what the machine and its limits leave."""
    import psutil

    room = [psutil.virtual_memory().available]
    for folder, limit, used, cache in _CGROUPS:
        with suppress(OSError, ValueError, KeyError):
            words = Path(folder, "memory.stat").read_text().split()
            reclaimable = int(dict(zip(words[::2], words[1::2], strict=True))[cache])
            allowed, taken = (int(Path(folder, name).read_text()) for name in (limit, used))
            room.append(allowed - taken + reclaimable)
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        address_space = process.rlimit(psutil.RLIMIT_AS)[0]
        if address_space != psutil.RLIM_INFINITY:
            room.append(address_space - process.memory_info().vms)
    return max(0, int(0.9 * min(room)))


def fits(needed: float) -> bool:
    return needed <= _ALWAYS_FITS or needed <= available()


def require(needed: float, job: str, remedy: str) -> None:
    if not fits(needed):
        raise InputError(
            f"{job} needs {_spell(needed)} of memory, and {_spell(available())} is free. {remedy}"
        )


def largest_square(bytes_per_entry: float) -> int:
    """The side of the largest square matrix that fits, rounded down to two digits."""
    side = int((available() / bytes_per_entry) ** 0.5)
    step: int = 10 ** max(len(str(side)) - 2, 0)
    return side // step * step


def _spell(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"
