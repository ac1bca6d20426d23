"""What ``diversa score`` computes from samples that it holds."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from diversa import _checks
from diversa._arrays import on_device
from diversa._errors import InputError
from diversa.cli import _loading, _options
from diversa.cli._bundles import kernel_name
from diversa.cli._samples import Samples
from diversa.explain._groups import at_common_size, grouped
from diversa.explain._input import bind_on_host, members_of
from diversa.explain._resampling import RESAMPLES, check_size, check_unweighted, resampled
from diversa.kernels._base import Kernel
from diversa.kernels._resolve import bind
from diversa.measures._relatives import Conditioned, Ratio, bind_conditions, mean_quality
from diversa.spectral._choice import Request, solve


@dataclass(frozen=True)
class Extras:
    """What is asked beyond the score."""

    by: _options.By = None
    condition: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN|FILE",
            help="Each row's prompt or class. Adds the diversity beyond it, and that due to it.",
        ),
    ] = None
    condition_kernel: Annotated[
        str | None, typer.Option(help="The kernel for the conditions, if not their default.")
    ] = None
    quality: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN|FILE", help="Each row's quality. Adds the score times its mean."
        ),
    ] = None
    sample_size: Annotated[
        str | None,
        typer.Option(
            metavar="N|smallest",
            help="Score random subsets of N rows, with an interval; with --by, of each group too.",
        ),
    ] = None

    @property
    def beside(self) -> tuple[str | None, ...]:
        return self.by, self.condition, self.quality

    def check(self, request: Request) -> None:
        if kernel_name(self.condition_kernel, "--condition-kernel") and not self.condition:
            raise InputError("--condition-kernel needs --condition. Add it, or drop the kernel.")
        if request.truncate and (self.by or self.condition):
            raise InputError("--truncate does not go with --by or --condition. Drop one.")
        if _options.sample_size(self.sample_size) and (self.condition or self.quality):
            raise InputError("--sample-size does not go with --condition or --quality. Drop one.")


def scores(
    samples: Samples, kernel: Kernel, request: Request, extras: Extras, device: str | None
) -> dict[str, Any]:
    beside = samples.beside
    labels = None if request.truncate else _loading.labels_of(samples, extras.by)
    if size := _options.sample_size(extras.sample_size):
        return _at_size(samples, kernel, request, labels, size)
    qualities = beside.amounts("--quality", extras.quality) if extras.quality else None
    conditions = beside.conditions("--condition", extras.condition) if extras.condition else None
    given = None if conditions is None else bind_conditions(conditions, extras.condition_kernel)
    similarity = bind(kernel, on_device(samples.values, device), samples.weights)
    spectrum = solve(similarity, request, None)
    result, relatives = spectrum.to_dict(request.qs), dict[str, Ratio]()
    if given is not None:
        both = Conditioned(similarity, given, request, None, spectrum)
        relatives |= {"conditional": both.conditional(), "information": both.information()}
        result["condition_kernel"] = given.kernel.name
    if qualities is not None:
        mean = mean_quality(qualities, similarity.proportions())
        relatives["quality"] = Ratio([(spectrum, 1)], mean)
    for order, row in zip(request.qs, result["scores"], strict=True):
        row |= {name: ratio.to_dict(order) for name, ratio in relatives.items()}
    if labels is not None:
        groups = grouped(similarity, members_of(labels, similarity.n), request, spectrum, None)
        result["by"] = [own.to_dict() for own in groups]
    return result


def _at_size(
    samples: Samples, kernel: Kernel, request: Request, labels: Any, size: Any
) -> dict[str, Any]:
    whole, result = bind_on_host(kernel, samples.values, samples.weights), dict[str, Any]()
    check_unweighted(whole)
    if labels is not None:
        total = solve(whole, request, None)
        groups = at_common_size(whole, members_of(labels, whole.n), request, total, size)
        size, result["by"] = groups[0].sample_size, [own.to_dict() for own in groups]
    elif size == "smallest":
        raise InputError("--sample-size smallest needs --by. Add it, or pass a number.")
    check_size(size, whole.n, "the input")
    found = resampled(whole, size, request, RESAMPLES, _checks.generator(request.rng)).scores(size)
    return result | {
        "n_samples": whole.n,
        "sample_size": size,
        **whole.kernel._to_dict(),
        "method": "resampled",
        "ceiling": min(whole.ceiling, size, request.truncate or size),
        "scores": [
            {
                "q": _checks.order_for_json(q),
                "vendi": score,
                "exact": False,
                "low": low,
                "high": high,
            }
            for q, (score, low, high) in zip(request.qs, found.T.tolist(), strict=True)
        ],
    }
