"""Options that several commands share."""

from collections.abc import Sequence
from typing import Annotated, Literal

import typer

from diversa._core._errors import InputError
from diversa.kinds._registry import KINDS
from diversa.pages._report import check_path

_FILES = "Reading files"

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
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="NAME",
        help="Take the samples from this column or array. You can repeat it, or give a "
        "pattern such as 'dim_*'.",
        rich_help_panel=_FILES,
    ),
]
Exclude = Annotated[
    list[str] | None,
    typer.Option(
        "--exclude",
        metavar="NAME",
        help="Leave this column out. You can repeat it, or give a pattern.",
        rich_help_panel=_FILES,
    ),
]
LabelColumns = Annotated[
    list[str] | None,
    typer.Option(
        "--label-column",
        metavar="NAME",
        help="The column of the labels file to use. Repeat it for several outputs.",
        rich_help_panel=_FILES,
    ),
]
Header = Annotated[
    bool | None,
    typer.Option(
        "--header/--no-header",
        help="Say whether the table has a header row, if that is not detected.",
        rich_help_panel=_FILES,
    ),
]
Decimal = Annotated[
    Literal[".", ","] | None,
    typer.Option(
        "--decimal",
        help="The decimal mark of the numbers, if it is not detected.",
        rich_help_panel=_FILES,
    ),
]
Orient = Annotated[
    Literal["columns", "index"] | None,
    typer.Option(
        "--orient",
        help="Say whether the keys of a JSON object name its columns or its rows (index), "
        "if that is not detected.",
        rich_help_panel=_FILES,
    ),
]
Encoding = Annotated[
    str | None,
    typer.Option(
        "--encoding",
        metavar="NAME",
        help="The character encoding of text files, such as shift_jis, if it is not detected.",
        rich_help_panel=_FILES,
    ),
]
Sheet = Annotated[
    str | None,
    typer.Option(
        "--sheet",
        metavar="NAME",
        help="The sheet to read from an Excel workbook.",
        rich_help_panel=_FILES,
    ),
]

_RAW = "Text, images and molecules"


def _known_kind(name: str | None) -> str | None:
    if name is not None and name not in map(str, KINDS):
        raise typer.BadParameter(f"{name!r} is not one of {', '.join(map(str, KINDS))}.")
    return name


Kind = Annotated[
    str | None,
    typer.Option(
        "--kind",
        metavar="KIND",
        help=f"The kind of samples, if it is not detected: {', '.join(map(str, KINDS))}.",
        callback=_known_kind,
        rich_help_panel=_RAW,
    ),
]
Roles = Annotated[
    list[str] | None,
    typer.Option(
        "--role",
        metavar="ROLE",
        help="In chat records, use only the turns of this role: user, assistant, system or "
        "tool. You can repeat it. By default, all turns but the system's are used.",
        rich_help_panel=_RAW,
    ),
]
Embed = Annotated[
    str | None,
    typer.Option(
        "--embed",
        metavar="MODEL",
        help="Embed the samples with this model, named as on the Hugging Face hub or by "
        "its folder. For text, use a sentence-transformers model such as "
        "all-MiniLM-L6-v2. For images, use a vision model such as "
        "facebook/dinov2-small.",
        rich_help_panel=_RAW,
    ),
]
Revision = Annotated[
    str | None,
    typer.Option(
        "--revision",
        help="The commit, tag or branch of the hub model to use.",
        rich_help_panel=_RAW,
    ),
]
Device = Annotated[
    str | None,
    typer.Option(
        "--device",
        help="The device that runs the model, such as cuda. By default it is a GPU if "
        "there is one. With diversa score, the solver runs on the device that you "
        "name too.",
        rich_help_panel=_RAW,
    ),
]
BatchSize = Annotated[
    int,
    typer.Option(
        "--batch-size", help="How many samples the model embeds at a time.", rich_help_panel=_RAW
    ),
]
Embeddings = Annotated[
    str | None,
    typer.Option(
        "--embeddings",
        metavar="FILE",
        help="Compare the rows by the vectors in this file, which has one per row, as "
        "diversa embed saves them.",
        rich_help_panel=_RAW,
    ),
]
SkipBad = Annotated[
    bool,
    typer.Option(
        "--skip-bad",
        help="Skip the images and molecules that cannot be read, and count them.",
        rich_help_panel=_RAW,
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
