"""Whether a report's subject is a survey or a set of samples. Where both are plausible, it asks."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from diversa._core._arrays import is_sparse
from diversa._core._errors import InputError, Message, message
from diversa.data.dataset._dataset import Dataset, read, view_of
from diversa.data.dataset._surveys import likelihood_of, likelihood_of_numbers
from diversa.data.dataset._view import for_abundances
from diversa.data.meaning._taxa import Likelihood

_FIRST_ROWS = 256
_AS_SAMPLES = message("For rows of features, name a kernel, such as {--kernel:cosine}.")


def is_survey(subject: Any) -> bool:
    return _likelihood(subject) == Likelihood.SURE


def recognized(subject: Any, has_options: bool) -> tuple[Dataset | None, list[str]]:
    """The subject as abundances, or else None and any note of doubt.

    ``has_options`` says that the call has some that only samples take.
    """
    likelihood = _likelihood(subject)
    if isinstance(subject, Dataset) and view_of(subject).options.kind:
        return subject if likelihood else None, []
    if likelihood == Likelihood.NONE:
        return None, []
    if has_options or likelihood == Likelihood.SLIGHT:
        note = "the rows are scored as samples. If these are counts of species, "
        return None, [note + _as_survey(subject)]
    if not isinstance(subject, Dataset) and likelihood == Likelihood.SURE:
        return read(subject, kind="abundance"), []
    if likelihood == Likelihood.SURE and view_of(subject).is_whole:
        return Dataset(for_abundances(view_of(subject))), []
    raise InputError(
        f"{_name(subject)} may hold counts of species, or samples to compare by their features. "
        "For a survey's page, " + _as_survey(subject) + ". " + _as_samples(subject)
    )


def check_none_among(datasets: Mapping[Any, Any]) -> None:
    for name, dataset in datasets.items():
        if _likelihood(dataset) >= Likelihood.UNCLEAR:
            raise InputError(
                f"{name} looks like counts of species, and a comparison is of samples. "
                + message("For a survey's page, read all files together with {--kind:abundance}. ")
                + _as_samples(dataset)
            )


def _likelihood(subject: Any) -> Likelihood:
    if isinstance(subject, Dataset):
        return likelihood_of(view_of(subject))
    if is_sparse(subject) and subject.ndim == 2:
        return likelihood_of_numbers(subject.tocsr())
    if isinstance(subject, np.ndarray) and subject.ndim == 2:
        return likelihood_of_numbers(subject)
    # Whatever is wrong with the subject, the reader of samples will say.
    with suppress(ValueError):
        if _is_frame(subject):
            return likelihood_of(view_of(read(subject[:_FIRST_ROWS])))
        if isinstance(subject, list) and subject and isinstance(subject[0], list):
            return likelihood_of_numbers(subject)
    return Likelihood.NONE


def _is_frame(subject: Any) -> bool:
    return hasattr(type(subject), "columns") and hasattr(subject, "__len__")


def _name(subject: Any) -> str:
    return view_of(subject).files.name if isinstance(subject, Dataset) else "the table"


def _as_survey(subject: Any) -> str:
    if isinstance(subject, Dataset) or _is_frame(subject):
        return Message('pass dv.read(source, kind="abundance")', "pass --kind abundance")
    return 'pass dv.hill_estimate(counts, sample_size="curve")'


def _as_samples(subject: Any) -> str:
    if not isinstance(subject, Dataset):
        return _AS_SAMPLES
    return message(
        "For samples, read it with {--kind:numbers}, {--kind:measurements} or {--kind:text}."
    )
