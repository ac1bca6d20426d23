"""The kernels that have a name, and how the commands' options build one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from diversa._errors import InputError
from diversa._messages import argument, message
from diversa.kernels._base import Kernel

KernelClass = TypeVar("KernelClass", bound=type[Kernel])

#: Each kernel with its default options.
NAMED: dict[str, Kernel] = {}


def register(cls: KernelClass) -> KernelClass:
    """Let ``kernel=`` and ``--kernel`` take this class's name."""
    NAMED[cls.name] = cls()
    return cls


def by_name(name: str, option: str = "kernel") -> Kernel:
    if name.lower() not in NAMED:
        raise InputError(argument(option) + f" must be one of {', '.join(NAMED)}, not {name!r}.")
    return NAMED[name.lower()]


def with_options(
    kernel: Kernel, options: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
) -> Kernel:
    """The kernel with the options that are not None. One that it lacks is an error.

    ``defaults``, such as the seed, are set only where the kernel has them.
    """
    accepted = kernel._options()
    changes = {name: value for name, value in (defaults or {}).items() if name in accepted}
    for name, value in options.items():
        if value is None:
            continue
        if name in accepted:
            changes[name] = value
        else:
            _refuse_unless_default(kernel, name, value)
    return replace(kernel, **changes) if changes else kernel  # type: ignore[type-var]


def _refuse_unless_default(kernel: Kernel, option: str, value: Any) -> None:
    owner = next(other for other in NAMED.values() if option in other._options())
    if value != owner._options()[option]:
        raise InputError(
            message(
                "the {name} kernel has no {option}. Drop {flag}, or pass {--kernel:{owner}}.",
                name=kernel.name,
                option=option,
                flag=argument(option),
                owner=owner.name,
            )
        )
