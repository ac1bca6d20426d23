"""Options that go together, as one parameter of a command."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, is_dataclass
from typing import Annotated, Any, Literal

import typer

import diversa as dv
from diversa._core._errors import InputError
from diversa.cli import _options
from diversa.data._locations import concealed
from diversa.data.dataset._binding import bind, check_comparable, opened_for
from diversa.data.dataset._dataset import view_of
from diversa.kernels import Kernel
from diversa.kernels._base import NAMED, by_name, with_options
from diversa.kinds._numbers import NUMBERS
from diversa.kinds._registry import KINDS
from diversa.kinds.text._kind import TEXT

_KERNEL = "Kernel"
_DEFAULTS = ", ".join(f"{k.kernel} for {k}" for k in KINDS if k.kernel != NUMBERS.kernel)


def unbundled(command: Callable[..., None]) -> Callable[..., None]:
    """Typer takes only flat parameters. So each field of a dataclass among them becomes one."""
    declared = inspect.signature(command).parameters.values()
    bundles: dict[str, Any] = {p.name: p.annotation for p in declared if is_dataclass(p.annotation)}
    fields = {name: inspect.signature(bundle).parameters for name, bundle in bundles.items()}

    @functools.wraps(command)
    def flat(**given: Any) -> None:
        given, built = {name: _without_secrets(value) for name, value in given.items()}, {}
        for name, bundle in bundles.items():
            built[name] = bundle(**{field: given.pop(field) for field in fields[name]})
        command(**given, **built)

    parameters = [p for p in declared if p.name not in bundles]
    for bundled in fields.values():
        parameters.extend(bundled.values())
    flat.__annotations__ = {p.name: p.annotation for p in parameters}
    flat.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [p.replace(kind=p.KEYWORD_ONLY) for p in parameters]
    )
    return flat


def _without_secrets(value: Any) -> Any:
    """So that no command can print a URL's password, whichever option it came by."""
    if isinstance(value, list):
        return list(map(_without_secrets, value))
    return concealed(value) if isinstance(value, str) else value


@dataclass(frozen=True)
class FileOptions:
    """How to read tables. The fields are arguments of ``dv.read``."""

    column: _options.Columns = None
    exclude: _options.Exclude = None
    header: _options.Header = None
    decimal: _options.Decimal = None
    sheet: _options.Sheet = None
    orient: _options.Orient = None
    encoding: _options.Encoding = None

    def read(self, source: Any, **more: Any) -> dv.Dataset:
        return dv.read(source, **asdict(self), **more)


@dataclass(frozen=True)
class RawDataOptions:
    """How to read and embed texts, images and molecules."""

    embed: _options.Embed = None
    embeddings: _options.Embeddings = None
    revision: _options.Revision = None
    device: _options.Device = None
    batch_size: _options.BatchSize = 32
    kind: _options.Kind = None
    role: _options.Roles = None
    skip_bad: _options.SkipBad = False

    def read(
        self,
        inputs: Sequence[str],
        files: FileOptions,
        kernels: "KernelOptions",
        *,
        every_text: bool = False,
        **per_row: Any,
    ) -> dv.Dataset:
        """Not yet embedded. ``per_row`` has the options that name a column or a file."""
        if (self.revision or self.device) and not self.embed:
            flag = "--revision" if self.revision else "--device"
            raise InputError(f"{flag} belongs to --embed here. Name a model, or drop it.")
        kernels.check()
        if self.embed and kernels.kernel:
            check_comparable(by_name(kernels.kernel), NUMBERS, TEXT)
        data = files.read(
            list(inputs),
            kind=self.kind,
            role=self.role,
            embeddings=self.embeddings,
            skip_bad=self.skip_bad,
        )
        return opened_for(data, kernels.kernel, every_text=every_text, **per_row)

    def read_other(
        self,
        path: str | None,
        flag: str,
        files: FileOptions,
        kernels: "KernelOptions",
        **per_row: str | None,
    ) -> dv.Dataset | None:
        """A set to hold the input against. The named columns are no samples there either."""
        if path is None:
            return None
        columns: dict[str, Any] = {f"its {option}": name for option, name in per_row.items()}
        if not self.embeddings:
            return self.read([path], files, kernels, **columns)
        other = opened_for(dv.read(path), **columns)
        if view_of(other).kind.has_items:
            raise InputError(
                f"--embeddings has the input's vectors only, and {path} holds {other.kind}. Pass "
                f"{flag} a file of embeddings too, or embed both with --embed."
            )
        return other

    def embedded(self, data: dv.Dataset) -> dv.Dataset:
        if not self.embed:
            return data
        return data.embed(
            self.embed, revision=self.revision, device=self.device, batch_size=self.batch_size
        )


@dataclass(frozen=True)
class KernelOptions:
    """The kernel's name and settings."""

    kernel: Annotated[
        str | None,
        typer.Option(
            help=f"How samples are compared: {', '.join(NAMED)}. The default is {_DEFAULTS}, and "
            f"otherwise {NUMBERS.kernel}.",
            rich_help_panel=_KERNEL,
        ),
    ] = None
    bandwidth: Annotated[
        float | None,
        typer.Option(
            help="The distance over which samples stop being alike, for the rbf, laplacian and "
            "fourier kernels. By default it is the median distance.",
            rich_help_panel=_KERNEL,
        ),
    ] = None
    n_features: Annotated[
        int | None,
        typer.Option(
            help="The number of random features with which the fourier kernel approximates "
            "rbf. The default is 2,048.",
            rich_help_panel=_KERNEL,
        ),
    ] = None
    center: Annotated[
        bool,
        typer.Option(
            "--center",
            help="Subtract the mean row before the cosine kernel compares the rows.",
            rich_help_panel=_KERNEL,
        ),
    ] = False
    zero: Annotated[
        Literal["raise", "together"] | None,
        typer.Option(
            help="Whether the cosine kernel refuses rows of zeros (raise, the default), or "
            "counts them together as one item.",
            rich_help_panel=_KERNEL,
        ),
    ] = None

    def check(self) -> None:
        """Before any slow work."""
        if self.kernel or self.bandwidth is not None or self.n_features is not None:
            self.for_numbers()

    def for_numbers(self, rng: int = 0) -> Kernel | None:
        """None leaves the choice to the columns."""
        if self == KernelOptions():
            return None
        return self._adjusted(by_name(self.kernel or NUMBERS.kernel), rng)

    def for_dataset(self, data: dv.Dataset, rng: int = 0) -> Kernel | str | None:
        """What to pass as ``kernel=``: the name as given, unless an option changes that kernel."""
        name = self.kernel
        if (self.center or self.zero) and not view_of(data).kind.has_items:
            name = name or NUMBERS.kernel  # whose options these are
        plain = bind(data, name).kernel
        adjusted = self._adjusted(plain, rng)
        return name if adjusted == plain else adjusted

    def _adjusted(self, kernel: Kernel, rng: int) -> Kernel:
        options = asdict(self)
        del options["kernel"]
        return with_options(kernel, options, {"rng": rng})
