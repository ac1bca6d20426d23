"""``diversa embed``."""

from typing import Annotated

import typer

from diversa.cli import _options, _output
from diversa.cli._options import FileOptions
from diversa.data.dataset._dataset import view_of


def embed(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...", help="Files of texts, images or molecules, or a folder of images."
        ),
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="An .npz or .npy file to write.")
    ],
    files: FileOptions,
    as_json: _options.Json = False,
    model: _options.Embed = None,
    revision: _options.Revision = None,
    device: _options.Device = None,
    batch_size: _options.BatchSize = 32,
    kind: _options.Kind = None,
    role: _options.Roles = None,
    skip_bad: _options.SkipBad = False,
) -> None:
    """Embed texts, images or molecules once, for other commands to use with --embeddings.

    Without --embed, texts go through all-MiniLM-L6-v2, images through DINOv2-small, and molecules
    become Morgan fingerprints. If it is interrupted, run the same command again to resume.
    """
    with _output.running():
        data = files.read(inputs, kind=kind, role=role, skip_bad=skip_bad)
        data = data.embed(
            model, path=output, revision=revision, device=device, batch_size=batch_size
        )
    n_samples, n_features = data.samples.shape
    _output.notes(data.notes)
    if as_json:
        saved = {"output": output, "n_samples": n_samples, "n_features": n_features}
        _output.print_json(saved | view_of(data).account().facts)
    else:
        _output.say(f"saved {n_samples:,} x {n_features:,} to {output}")
