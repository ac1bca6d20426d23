"""Options that several commands share, alone or in bundles that are one parameter of a command."""

import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, is_dataclass, replace
from functools import partial, wraps
from typing import Annotated, Any, Literal

import typer

import diversa as dv
from diversa._core._errors import InputError
from diversa.data._locations import concealed
from diversa.data._output import embeddings_beside
from diversa.data.dataset._binding import bind, check_comparable, opened_for
from diversa.data.dataset._dataset import view_of
from diversa.kernels import Kernel
from diversa.kernels._base import NAMED, by_name, with_options
from diversa.kinds._numbers import ABUNDANCE, NUMBERS
from diversa.kinds._registry import KINDS
from diversa.kinds.text._kind import TEXT
from diversa.pages._report import check_path

_DEFAULTS = ", ".join(f"{k.kernel} for {k}" for k in KINDS if k.kernel != NUMBERS.kernel)
# Options that the help shows in a panel of their own.
file_option = partial(typer.Option, rich_help_panel="Reading files")
_raw_option = partial(typer.Option, rich_help_panel="Text, images and molecules")
_kernel_option = partial(typer.Option, rich_help_panel="Kernel")

Inputs = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT...",
        help="A file or URL with a row per sample, a folder of images, or - for standard "
        "input. Several inputs are read as the shards of one dataset.",
    ),
]
Weights = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN|FILE", help="The column or file that has a weight or a count for each row."
    ),
]
By = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN|FILE",
        help="The column or file that has each row's label. Each group of rows with one "
        "label also gets its own score.",
    ),
]
Seed = Annotated[
    int, typer.Option(metavar="SEED", help="The random seed for estimates and for random subsets.")
]
Reference = Annotated[
    str | None,
    typer.Option(
        metavar="DATASET",
        help="Real data to compare with. This adds precision, recall and the Fréchet "
        "distance, and checks whether the input copies that data.",
    ),
]
Threshold = Annotated[
    float | None,
    typer.Option(
        help="Two samples are near-duplicates if their similarity is at least this. 1 "
        "means identical but for spelling. The default is 0.9 for texts, 0.95 for images, 0.99 for "
        "embeddings, and 1 for measurements, molecules and sequences."
    ),
]
Report = Annotated[
    str | None, typer.Option(metavar="PAGE.html", help="Also write the result as an HTML report.")
]
Orders = Annotated[
    list[str] | None,
    typer.Option(
        "--q",
        "-q",
        metavar="ORDER",
        help="The order, from 0 to inf, and 1 by default. Low orders count rare kinds in "
        "full, and high orders only common ones. Repeat it for several orders.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print strict JSON instead of a table.")]


def _known_kind(name: str | None) -> str | None:
    if name is not None and name not in map(str, (*KINDS, ABUNDANCE)):
        raise typer.BadParameter(f"{name!r} is not one of {', '.join(map(str, KINDS))}, abundance.")
    return name


Kind = Annotated[
    str | None,
    _raw_option(
        "--kind",
        metavar="KIND",
        help=f"The kind of samples, if it is not detected: {', '.join(map(str, KINDS))}. "
        "For a report on a survey, abundance.",
        callback=_known_kind,
    ),
]
Roles = Annotated[
    list[str] | None,
    _raw_option(
        "--role",
        metavar="ROLE",
        help="In chat records, use only the turns of this role: user, assistant, system or tool. "
        "You can repeat it. By default, all turns but the system's are used.",
    ),
]
Embed = Annotated[
    str | None,
    _raw_option(
        "--embed",
        metavar="MODEL",
        help="Embed the samples with this model, named as on the Hugging Face hub or by its "
        "folder. For text, use a sentence-transformers model such as all-MiniLM-L6-v2. For "
        "images, use a vision model such as facebook/dinov2-small.",
    ),
]
Revision = Annotated[
    str | None, _raw_option("--revision", help="The commit, tag or branch of the hub model to use.")
]
Device = Annotated[
    str | None,
    _raw_option(
        "--device",
        help="The device that runs the model, such as cuda. By default it is a GPU if there is "
        "one. With diversa score, the solver runs on the device that you name too.",
    ),
]
BatchSize = Annotated[
    int, _raw_option("--batch-size", help="How many samples the model embeds at a time.")
]
SkipBad = Annotated[
    bool,
    _raw_option(
        "--skip-bad", help="Skip the images and molecules that cannot be read, and count them."
    ),
]


def sample_size(text: str | None) -> int | Literal["smallest"] | None:
    if text is None:
        return None
    if text == "smallest":
        return "smallest"
    if not text.isdecimal() or len(text) > 18 or int(text) < 2:
        raise InputError(f"--sample-size must be a whole number from 2, or smallest, not {text!r}.")
    return int(text)


def check_page(path: str | None, inputs: Sequence[str | None], flag: str) -> None:
    if path is not None:
        check_path(path, [name for name in inputs if name], flag)


def unbundled(command: Callable[..., None]) -> Callable[..., None]:
    """Typer takes only flat parameters. So each field of a dataclass among them becomes one."""
    declared = inspect.signature(command).parameters.values()
    bundles: dict[str, Any] = {p.name: p.annotation for p in declared if is_dataclass(p.annotation)}
    fields = {name: inspect.signature(bundle).parameters for name, bundle in bundles.items()}

    @wraps(command)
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

    column: Annotated[
        list[str] | None,
        file_option(
            metavar="NAME",
            help="Take the samples from this column or array. You can repeat it, or give a "
            "pattern such as 'dim_*'.",
        ),
    ] = None
    exclude: Annotated[
        list[str] | None,
        file_option(
            metavar="NAME", help="Leave this column out. You can repeat it, or give a pattern."
        ),
    ] = None
    header: Annotated[
        bool | None,
        file_option(
            "--header/--no-header",
            help="Say whether the table has a header row, if that is not detected.",
        ),
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None,
        file_option(help="The decimal mark of the numbers, if it is not detected."),
    ] = None
    sheet: Annotated[
        str | None, file_option(metavar="NAME", help="The sheet to read from an Excel workbook.")
    ] = None
    orient: Annotated[
        Literal["columns", "index"] | None,
        file_option(
            help="Say whether the keys of a JSON object name its columns or its rows (index), if "
            "that is not detected."
        ),
    ] = None
    encoding: Annotated[
        str | None,
        file_option(
            metavar="NAME",
            help="The character encoding of text files, such as shift_jis, if it is not detected.",
        ),
    ] = None

    def read(self, source: Any, **more: Any) -> dv.Dataset:
        return dv.read(source, **asdict(self), **more)


@dataclass(frozen=True)
class RawDataOptions:
    """How to read and embed texts, images and molecules."""

    embed: Embed = None
    embeddings: Annotated[
        str | None,
        _raw_option(
            metavar="FILE",
            help="Compare the rows by the vectors in this file, which has one per row, as diversa "
            "embed saves them.",
        ),
    ] = None
    revision: Revision = None
    device: Device = None
    batch_size: BatchSize = 32
    kind: Kind = None
    role: Roles = None
    skip_bad: SkipBad = False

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
        beside = embeddings_beside(path)
        if os.path.isfile(beside) and not path.endswith((".npy", ".npz")):
            return replace(self, embeddings=beside).read([path], files, kernels, **columns)
        if view_of(other).has_rows and view_of(other).kind.has_items:
            raise InputError(
                f"--embeddings has the input's vectors only, and {path} holds {other.kind}. Save "
                f"its vectors as {beside}, pass those to {flag}, or embed both with --embed."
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
        _kernel_option(
            help=f"How samples are compared: {', '.join(NAMED)}. The default is {_DEFAULTS}, and "
            f"otherwise {NUMBERS.kernel}."
        ),
    ] = None
    bandwidth: Annotated[
        float | None,
        _kernel_option(
            help="The distance over which samples stop being alike, for the rbf, laplacian and "
            "fourier kernels. By default it is the median distance."
        ),
    ] = None
    n_features: Annotated[
        int | None,
        _kernel_option(
            help="The number of random features with which the fourier kernel approximates rbf. "
            "The default is 2,048."
        ),
    ] = None
    center: Annotated[
        bool,
        _kernel_option(
            "--center", help="Subtract the mean row before the cosine kernel compares the rows."
        ),
    ] = False
    zero: Annotated[
        Literal["raise", "together"] | None,
        _kernel_option(
            help="Whether the cosine kernel refuses rows of zeros (raise, the default), or counts "
            "them together as one item."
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
