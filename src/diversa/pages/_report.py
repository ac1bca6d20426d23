"""The public ``report``. What draws a page is imported only when one is made."""

import html
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from diversa._core._errors import InputError, argument, as_input_errors, for_command
from diversa.data._locations import concealed
from diversa.data.dataset._dataset import Dataset, read, view_of
from diversa.kernels._resolve import KernelLike
from diversa.storage._atomic import check_destination, replacing
from diversa.storage._history import FORMAT, is_history, read_history

if TYPE_CHECKING:
    from diversa.explain._verdict import Comparison
    from diversa.pages._page import Page

SUFFIXES = (".html", ".htm")


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """One offline HTML page. A notebook shows it. Get one from ``report``.

    Examples
    --------
    >>> import diversa as dv
    >>> dv.report(dv.select(["red fox", "red fox", "blue whale"], 2))
    Report('The 2 picks make a set as diverse as 2.00 wholly unlike samples.')
    """

    _page: "Page"
    #: The page's main figures, ready for strict JSON.
    _facts: dict[str, Any] = field(default_factory=dict)
    #: The files that it was made from, which it must not replace.
    _inputs: Sequence[str] = ()

    def __repr__(self) -> str:
        return f"Report({self._page.finding!r})"

    def save(self, path: "str | os.PathLike[str]") -> None:
        """Write the page atomically, and never over one of its inputs.

        Parameters
        ----------
        path
            A file whose name ends in ``.html``.

        Examples
        --------
        >>> import tempfile, diversa as dv
        >>> page = dv.report(dv.partition([[5, 5, 0], [0, 5, 5]]))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     page.save(f"{folder}/sites.html")
        """
        check_path(path, self._inputs)
        with replacing(path) as file:
            file.write(self._page.html().encode())

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles and the notebook's apart, and lets nothing in it run.
        return (
            f'<iframe sandbox="" title="diversa report" srcdoc="{html.escape(self._page.html())}" '
            'style="width: 100%; height: 45rem; border: 0"></iframe>'
        )


def contents_of(made: Report) -> tuple["Page", dict[str, Any]]:
    """The page, and its main figures."""
    return made._page, made._facts


def in_command_words(made: Report) -> "Report":
    return with_notes(made, list(map(for_command, made._page.notes)))


def with_notes(made: Report, notes: Sequence[str], title: str | None = None) -> "Report":
    page = made._page._replace(notes=notes, title=title or made._page.title)
    return replace(made, _page=page)


def report(
    data_or_result: Any,
    path: "str | os.PathLike[str] | None" = None,
    *,
    kernel: KernelLike = None,
    weights: Any = None,
    groups: Any = None,
    sample_size: int | Literal["smallest"] | None = None,
    threshold: float | None = None,
    reference: Any = None,
) -> Report:
    """A page that explains a dataset, or shows a result.

    Parameters
    ----------
    data_or_result
        A ``Dataset``, its path, or any samples, for what to do about them, and their
        clusters, map, outliers, saturation and near-duplicates. A dict of those by name, to compare
        them. A table of abundances, for its Hill numbers, curves and coverage. Any of diversa's
        results. Or a training history: its path, its records or its ``Monitor``.
    path
        Where to save the page as well.
    kernel, weights, groups
        As for ``vendi`` and ``by_group``. The subfolders of images are groups by default.
        Datasets are compared within their groups, as by ``compare``.
    sample_size
        The size at which the groups, the datasets or the sites are scored.
    threshold
        As for ``duplicates``.
    reference
        Samples of what the data should hold. The page shows what is missing, and any copying.

    Returns
    -------
    Report
        The page, which a notebook shows and ``save`` writes.

    Examples
    --------
    >>> import diversa as dv
    >>> dv.report({"many": list("abcdefgh") * 9, "few": list("ab") * 30})  # doctest: +ELLIPSIS
    Report('many is more diverse than few...')
    """
    subject, name = data_or_result, None
    if isinstance(subject, str | os.PathLike):
        name = concealed(os.fspath(subject))
        subject = read_history(name) if is_history(name) else read(name)
    parts = [*subject.values()] if isinstance(subject, Mapping) else [subject]
    inputs = [name] if name else []
    for part in (*parts, reference):
        if isinstance(part, Dataset):
            inputs.extend(view_of(part).paths)
    if path is not None:
        check_path(path, inputs)
    options = {"kernel": kernel, "weights": weights, "groups": groups, "sample_size": sample_size}
    options |= {"threshold": threshold, "reference": reference}
    given = {option: value for option, value in options.items() if value is not None}
    with as_input_errors():
        page, facts = _page_of(subject, name, given)
    actions = [action._asdict() for action in page.actions]
    made = Report(page, facts | {"actions": actions}, inputs)
    if path is not None:
        made.save(path)
    return made


def on_comparison(comparison: "Comparison", datasets: Mapping[Any, Any], **options: Any) -> Report:
    """As ``report(datasets)``, for a comparison that is made already."""
    from diversa.pages import _comparison

    page = _comparison.with_samples(comparison, datasets, **options)
    return in_command_words(Report(page, comparison.to_dict()))


def check_path(path: "str | os.PathLike[str]", inputs: Sequence[str], flag: str = "-o") -> None:
    check_destination(os.fspath(path), inputs, SUFFIXES, flag)


def check_options(given: Mapping[str, Any], allowed: Sequence[str], subject: str) -> None:
    for option, value in given.items():
        if value is not None and option not in allowed:
            name = argument(option, "--by" if option == "groups" else None)
            raise InputError(name + f" does not go with a report on {subject}. Drop it.")


def _page_of(
    subject: Any, name: str | None, given: dict[str, Any]
) -> tuple["Page", dict[str, Any]]:
    from diversa.pages import _comparison, _dataset, _history, _recognition, _results, _survey

    if (records := _records(subject, is_file=name is not None)) is not None:
        check_options(given, (), "a training history")
        return _history.page(name or "training history", records), {}
    if _results.is_result(subject):
        check_options(given, (), "a result")
        return _results.page(subject), {}
    if isinstance(subject, Mapping):
        check_options(given, ("kernel", "sample_size", "reference", "groups"), "a comparison")
        if "kernel" not in given:
            _recognition.check_none_among(subject)
        return _comparison.of_datasets(subject, **given)
    survey, notes = _recognition.recognized(subject, bool(given.keys() - {"sample_size"}))
    if survey is not None:
        check_options(given, ("sample_size",), "abundances")
        return _survey.of_abundances(survey, **given)
    page, facts = _dataset.of_samples(subject, name, **given)
    return page._replace(notes=[*page.notes, *notes]), facts


def _records(subject: Any, *, is_file: bool) -> list[Any] | None:
    """The records of a training history, if it is one."""
    if hasattr(type(subject), "end_epoch"):
        return list(subject.history)
    if not isinstance(subject, list):
        return None
    first = subject[0] if subject else None
    is_record = isinstance(first, dict) and first.get("format") == FORMAT.name
    return subject if is_file or is_record else None
