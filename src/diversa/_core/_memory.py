"""How much memory a job may take, so that one that cannot fit is refused before it starts."""

import math
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from diversa._core._errors import InputError, argument

# Asking the system costs more than a small job does.
_ALWAYS_FITS = 64 * 2**20
# A container's limit, its use, and the file that says how much of that is cache; v2, then v1.
_CGROUPS = (
    ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache"),
)


_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([KMGT])(I?)B?\s*")


class _Budget(NamedTuple):
    size: float
    #: What the process held when the budget was set.
    resident: int


_budget: ContextVar[_Budget | None] = ContextVar("budget", default=None)


@contextmanager
def budget(memory: Any) -> Iterator[None]:
    """Hold what the process takes from here on to ``memory``: bytes, a size as text, or None."""
    if memory is None:
        yield
        return
    token = _budget.set(_Budget(_parse(memory), _resident()))
    try:
        yield
    finally:
        _budget.reset(token)


def within_budget(needed: float) -> bool:
    """Unlike ``fits``, this rests on the call alone, so it may decide between solvers."""
    given = _budget.get()
    return given is None or needed <= 0.9 * given.size


def spare(device: Any = None) -> float:
    """The bytes that a cache may take: what a budget leaves, or else half of what is free."""
    given = _budget.get()
    if getattr(device, "type", "cpu") == "cpu":
        return available() / 2 if given is None else available() - _ALWAYS_FITS
    free = sys.modules["torch"].cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
    return float(free / 2 if given is None else 0.9 * min(free, given.size))


def available() -> int:
    """The bytes that a job may take: nine tenths of what the machine and its limits leave."""
    import psutil

    room = [psutil.virtual_memory().available]
    given = _budget.get()
    if given is not None:
        room.append(given.size - max(_resident() - given.resident, 0) / 0.9)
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
        left = "is free" if _budget.get() is None else "is free within the memory budget"
        raise InputError(
            f"{job} needs {_spell(needed)} of memory, and {_spell(available())} {left}. " + remedy
        )


def require_square(side: int, bytes_per_entry: float, job: str, noun: str, remedy: str) -> None:
    """The same for a square matrix. The error says how many ``noun`` would fit, to two digits."""
    if not fits(needed := bytes_per_entry * side**2):
        most = int((available() / bytes_per_entry) ** 0.5)
        most -= most % 10 ** max(len(str(most)) - 2, 0)
        require(needed, job, f"About {most:,} {noun} would fit. " + remedy)


def _resident() -> int:
    import psutil

    return int(psutil.Process().memory_info().rss)


def _parse(memory: Any) -> float:
    size = math.nan
    spelt = _SIZE.fullmatch(memory.upper()) if isinstance(memory, str) else None
    if spelt:
        number, prefix, is_binary = spelt.groups()
        size = float(number) * (1024 if is_binary else 1000) ** (1 + "KMGT".index(prefix))
    elif isinstance(memory, Real) or (isinstance(memory, str) and memory.isdecimal()):
        size = float(memory)
    if not 1e5 <= size < math.inf:  # a bare 4 was surely meant as gigabytes
        raise InputError(
            argument("memory")
            + f" must be a size such as 4G, 500M or 2GiB, or 100,000 bytes up, not {memory!r}."
        )
    return size


def _spell(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"
