"""A dataset's score at several orders, with its relatives and groups, from one reading and solve.

The numbers are those of ``spectrum``, ``by_group`` and the relatives of ``vendi``.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from diversa._core import _checks
from diversa._core._arrays import on_device, scalar
from diversa._core._display import order_for_json
from diversa._core._errors import InputError, Message, argument, message, warn
from diversa.data.dataset._binding import Bound, bind
from diversa.data.dataset._dataset import Dataset, view_of
from diversa.data.dataset._per_row import PerRow
from diversa.explain._groups import Groups, at_common_size, grouped
from diversa.explain._pooling import members_of, similarity_on_host
from diversa.explain._resampling import RESAMPLES, check_size, check_unweighted, resampled
from diversa.kernels._base import Kernel
from diversa.kernels._resolve import KernelLike, similarity_of
from diversa.kernels._similarity import Similarity
from diversa.measures._relatives import (
    Conditioned,
    Ratio,
    mean_quality,
    similarity_of_conditions,
    within_conditions,
)
from diversa.measures._vendi import doubt_of_units, table_spectrum
from diversa.spectral._choice import Request, solve
from diversa.spectral._result import Spectrum


@dataclass(frozen=True)
class Extras:
    """What is asked beyond the score. Labels, conditions and quality name a column or a file."""

    labels: str | None = None
    conditions: str | None = None
    condition_kernel: str | None = None
    quality: str | None = None
    sample_size: int | str | None = None

    @property
    def columns(self) -> dict[str, Any]:
        return {"labels": self.labels, "conditions": self.conditions, "quality": self.quality}


class Summary(NamedTuple):
    #: Ready for strict JSON.
    result: dict[str, Any]
    #: With the bandwidth that was used.
    kernel: Kernel
    notes: list[str]


def summarize(
    dataset: Dataset,
    kernel: KernelLike,
    weights: str | None,
    request: Request,
    extras: Extras,
    *,
    checkpoint: str | None = None,
    device: str | None = None,
) -> Summary:
    call = bind(dataset, kernel, weights=weights, **extras.columns)
    assert call.view is not None
    with call:
        if checkpoint or (extras == Extras() and not call.view.kind.suffixes):
            spectrum = table_spectrum(call, request, checkpoint, device)
            summary = of_spectrum(spectrum, dataset, request)
        else:
            scores = _at_size if extras.sample_size else partial(_whole, device=device)
            result, used = scores(call, request, extras)
            notes, facts = view_of(dataset).account()
            summary = Summary(result | facts, used, notes)
    for row in summary.result["scores"]:
        if doubt := doubt_of_units(call, row["q"], row["vendi"]):
            summary.notes.append(doubt)
    return summary


def of_spectrum(spectrum: Spectrum, dataset: Dataset, request: Request) -> Summary:
    notes, facts = view_of(dataset).account()
    caveat = spectrum.kernel.caveat(spectrum.ceiling, spectrum.n_samples)
    if caveat and not request.truncate:
        notes.append("note: " + caveat)
    return Summary(spectrum.to_dict(request.qs) | facts, spectrum.kernel, notes)


def _whole(
    call: Bound, request: Request, extras: Extras, device: str | None
) -> tuple[dict[str, Any], Kernel]:
    """The scores of all the rows, and the kernel as it was used."""
    values, labels = call.values, _labels(call, request, extras)
    quality, conditions = call.quality, call.conditions
    given = None
    if conditions is not None:
        given = similarity_of_conditions(conditions, extras.condition_kernel)
    similarity = similarity_of(call.kernel, on_device(values, device), call.weights)
    spectrum = solve(similarity, request, None)
    result = spectrum.to_dict(request.qs)
    relatives: dict[str, Ratio] = {}
    if given is not None:
        both = Conditioned(similarity, given, request, None, spectrum)
        relatives |= {"conditional": both.conditional(), "information": both.information()}
        result["condition_kernel"] = given.kernel.name
        result["within_conditions"] = _within(similarity, given, request, relatives["conditional"])
    if quality is not None:
        mean = mean_quality(quality, similarity.proportions())
        relatives["quality"] = Ratio([(spectrum, 1)], mean)
    for order, row in zip(request.qs, result["scores"], strict=True):
        row |= {name: ratio.to_dict(order) for name, ratio in relatives.items()}
    if labels is not None:
        groups = grouped(similarity, members_of(labels, similarity.n), request, spectrum, None)
        result["by"] = _as_spelled(groups, call, extras)
    return result, spectrum.kernel


def _within(
    similarity: Similarity, given: Similarity, request: Request, conditional: Ratio
) -> dict[str, Any] | None:
    """The score within identical conditions, where those repeat."""
    within = within_conditions(similarity, given, request)
    if within is None:
        return None
    q = 1 if 1 in request.qs else request.qs[0]
    if caveat := within.caveat(q, scalar(conditional.value(q))):
        warn(caveat, UserWarning)
    scores = [{"q": order_for_json(q), "vendi": within.scores[q]} for q in request.qs]
    return within._asdict() | {"scores": scores}


def _at_size(call: Bound, request: Request, extras: Extras) -> tuple[dict[str, Any], Kernel]:
    """The scores of random subsets of one size, and the kernel as it was used."""
    values, labels = call.values, _labels(call, request, extras)
    whole = similarity_on_host(call.kernel, values, call.weights)
    check_unweighted(whole)
    size: Any = extras.sample_size
    result: dict[str, Any] = {}
    if labels is not None:
        total = solve(whole, request, None)
        groups = at_common_size(whole, members_of(labels, whole.n), request, total, size)
        size, result["by"] = groups[0].sample_size, _as_spelled(groups, call, extras)
    elif size == "smallest":
        raise InputError(
            message(
                "{--sample-size:smallest} needs {groups}. Add it, or pass a number.",
                groups=argument("labels", "--by"),
            )
        )
    check_size(size, whole.n, Message("the dataset", "the input"))
    scores = resampled(whole, size, request, RESAMPLES, _checks.generator(request.rng)).scores(size)
    rows = [
        {"q": order_for_json(q), "vendi": score, "exact": False, "low": low, "high": high}
        for q, (score, low, high) in zip(request.qs, scores.T.tolist(), strict=True)
    ]
    result |= {
        "n_samples": whole.n,
        "sample_size": size,
        **whole.kernel.to_record(),
        "method": "resampled",
        "ceiling": min(whole.ceiling, size, request.truncate or size),
        "scores": rows,
    }
    return result, whole.kernel


def _labels(call: Bound, request: Request, extras: Extras) -> Any:
    """The labels asked for, or else the subfolders of images. A truncated score has no groups."""
    if request.truncate:
        return None
    return call.labels if extras.labels else call.subfolders()


def _as_spelled(by_order: list[Groups], call: Bound, extras: Extras) -> list[dict[str, Any]]:
    """In the JSON, the labels of a file of text are strings, even those that spell numbers."""
    results = [groups.to_dict() for groups in by_order]
    if extras.labels and call.per_row("labels", PerRow.is_text):
        for result in results:
            for group in result["groups"]:
                group["label"] = str(group["label"])
    return results
