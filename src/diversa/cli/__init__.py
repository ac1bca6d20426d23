"""The ``diversa`` command."""

import functools
import gc
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import diversa
from diversa.cli._options import unbundled
from diversa.cli._output import printing, say
from diversa.data._locations import concealed

# Each is the function of that name, in the module of that name with an underscore before it.
_COMMANDS = ("score", "compare", "dedup", "select", "report", "embed", "hill", "ensemble", "demo")


class _Help:
    def format_help(self, *arguments: Any) -> None:
        with printing():
            try:
                super().format_help(*arguments)  # type: ignore[misc]
            except SystemExit:  # Rich's answer to a closed pipe
                raise OSError("the pipe is closed") from None


class _Group(_Help, TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        return super().resolve_command(ctx, [concealed(args[0]), *args[1:]])


class _Command(_Help, TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """An option whose values are shown as FILES... takes every word up to the next option."""
        greedy = {flag for p in self.params if p.metavar == "FILES..." for flag in p.opts}
        words: list[str] = []
        flag = None
        for word in args:
            if word.startswith("-") and word != "-":
                name = word.partition("=")[0]
                flag = name if name in greedy else None
            elif flag is not None and words[-1] != flag:
                words.append(flag)
            words.append(word)
        try:
            return super().parse_args(ctx, words)
        except Exception as error:  # the parser quotes a stray word, which may be a signed URL
            for word in args if hasattr(error, "message") else ():
                value = word.partition("=")[2] if word.startswith("--") else word
                error.message = error.message.replace(value, concealed(value))  # type: ignore[attr-defined]
            raise


def _print_version(asked: bool) -> None:
    if asked:
        say(f"diversa {diversa.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Measure, explain and raise the diversity of datasets and of ensembles."""


@functools.cache
def _app(commands: tuple[str, ...]) -> typer.Typer:
    app = typer.Typer(
        cls=_Group,
        callback=_root,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in commands:
        command = getattr(import_module(f"diversa.cli._{name}"), name)
        app.command(cls=_Command)(unbundled(command))
    return app


def __getattr__(name: str) -> typer.Typer:
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _app(_COMMANDS)


def main() -> None:
    """Only the command that was named is loaded."""
    named = tuple(name for name in sys.argv[1:2] if name in _COMMANDS)
    # Modules make many objects that stay. Frozen, the garbage collector never looks through them.
    gc.disable()
    app = _app(named or _COMMANDS)
    gc.freeze()
    gc.enable()
    try:
        app(prog_name="diversa")
    finally:
        gc.freeze()
