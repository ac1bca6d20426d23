"""The ``diversa`` command."""

from typing import Annotated

import typer

import diversa
from diversa.cli import _demo, _embed, _ensemble, _hill, _score

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(_score.score)
app.command()(_embed.embed)
app.command()(_hill.hill)
app.command()(_ensemble.ensemble)
app.command()(_demo.demo)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"diversa {diversa.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Measure the diversity of datasets and of ensembles."""


def main() -> None:
    app(prog_name="diversa")
