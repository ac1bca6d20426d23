"""What a comparison found: the ratios of scores, a plain verdict, and the tables that show them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._display import (
    Tabular,
    TextTable,
    count,
    data_frame,
    figure,
    label_for_json,
    order_for_json,
    shortened,
    span,
)
from diversa.explain._lengths import TextFacts
from diversa.explain._paired import GroupScores
from diversa.explain._reference import Copies, Fidelity
from diversa.kernels._base import Kernel

_LOSSES_SHOWN = 10


@dataclass(frozen=True, eq=False)
class Contrast:
    """The first dataset's score over the second's, at each of ``qs``."""

    first: Any
    second: Any
    qs: tuple[float, ...]
    ratio: Array
    low: Array
    high: Array
    #: By dataset, the groups where it collapsed against the other. Only those with any are here.
    collapsed: dict[Any, list[Any]] = field(default_factory=dict)

    @property
    def verdict(self) -> str:
        is_higher, is_lower = (self.low > 1).any(), (self.high < 1).any()
        if is_higher and is_lower:
            return "depends on the order"
        is_higher, is_lower = is_higher or self.second in self.collapsed, self.falls_short
        if is_higher and is_lower:
            return "depends on the group"
        if is_higher or is_lower:
            return "more diverse" if is_higher else "less diverse"
        return "not distinguishable"

    @property
    def falls_short(self) -> bool:
        """Whether the first is clearly lower at any order, or collapsed in any group."""
        return bool((self.high < 1).any()) or self.first in self.collapsed

    def __str__(self) -> str:
        collapses = [
            f"{name} collapsed in {count(len(labels), 'group')}, "
            f"{'such as' if labels[1:] else 'namely'} {shortened(str(labels[0]), 60)!r}."
            for name, labels in self.collapsed.items()
        ]
        return "\n".join([self._finding(), *collapses])

    def _finding(self) -> str:
        more, less = self.low > 1, self.high < 1
        if self.verdict == "not distinguishable":
            return f"{self.first} and {self.second} are not distinguishable in diversity."
        if self.verdict == "depends on the order":
            return (
                f"It depends on the order: {self.first} is more diverse than {self.second} at "
                f"{self._orders(more)}, and less diverse at {self._orders(less)}."
            )
        if self.verdict == "depends on the group":
            return f"It depends on the group whether {self.first} or {self.second} is more diverse."
        if not (deciding := self._deciding()):
            return f"{self.first} is {self.verdict} than {self.second}, in some groups."
        at, clear = deciding[0], more | less
        is_plain = self.qs[at] == 1 or clear.all()
        where = "" if is_plain else f" It is clear only at {self._orders(clear)}."
        return (
            f"{self.first} is {self.verdict} than {self.second}: its score at q = {self.qs[at]:g} "
            f"is {abs(self.ratio[at] - 1):.1%} {'higher' if more.any() else 'lower'}.{where}"
        )

    def _deciding(self) -> list[int]:
        """For each direction that is clear, the position of one order that shows it."""
        clear = (np.flatnonzero(mask).tolist() for mask in (self.low > 1, self.high < 1))
        places = [min(some, key=lambda i: self.qs[i] != 1) for some in clear if some]
        # A collapse says more than a rarer order that it has moved.
        return [i for i in places if self.qs[i] == 1 or places[1:] or not self.collapsed]

    def to_dict(self) -> dict[str, Any]:
        """Ready for strict JSON."""
        columns = (values.tolist() for values in (self.ratio, self.low, self.high))
        return {
            "first": str(self.first),
            "second": str(self.second),
            "verdict": self.verdict,
            "ratios": [
                {"q": order_for_json(q), "ratio": ratio, "low": low, "high": high}
                for q, ratio, low, high in zip(self.qs, *columns, strict=True)
            ],
            "collapsed": {
                str(name): list(map(label_for_json, labels))
                for name, labels in self.collapsed.items()
            },
        }

    def to_frame(self) -> Any:
        """A pandas frame with a row per order: ``q``, ``ratio``, ``low`` and ``high``."""
        return data_frame({"q": self.qs, "ratio": self.ratio, "low": self.low, "high": self.high})

    def _table(self, shown: list[int]) -> TextTable:
        rows = [
            [f"{self.qs[i]:g}", figure(self.ratio[i]), span(self.low[i], self.high[i])]
            for i in shown
        ]
        caption = f"{self.first} over {self.second}: {self.verdict}"
        return TextTable(caption, ["q", "ratio", "joint 95% interval"], rows)

    def _orders(self, mask: Array) -> str:
        return "q = " + ", ".join(f"{q:g}" for q in np.array(self.qs)[mask])


@dataclass(frozen=True, eq=False)
class Comparison(Tabular):
    """Datasets under one kernel, at one sample size.

    Attributes
    ----------
    verdict
        Of the first dataset against the second: ``"more diverse"``, ``"less diverse"``,
        ``"not distinguishable"``, ``"depends on the order"`` or ``"depends on the group"``.
    sample_size, qs, kernel
        The number of samples, the orders and the kernel at which every dataset was scored.
    n_samples
        By name, the number of samples that the dataset has.
    contrasts
        For every pair, ``first``, ``second``, its ``verdict``, and per order the ``ratio`` of the
        scores with ``low`` and ``high``. For samples of one source, all these intervals hold 1
        together with 95% confidence. With ``groups``, ``collapsed`` has by name the groups where
        that dataset lost a third or more of its effective samples to the other, beyond chance.
    scores, low, high
        By name, the score at each of ``qs``, and its own 95% interval over samples of its source.
    curve, curve_sizes, curve_q
        By name, the score at each of ``curve_sizes``, at order ``curve_q``.
    texts
        For texts, by name: the ``empty_share``, and the mean number of ``words`` of the rest, with
        the ``compared_words`` that were left once all datasets were cut to equal length.
    fidelity
        By name, ``frechet_distance``, ``precision`` and ``recall`` against the reference, if any.
    copies
        By name, the ``share`` of its ``checked`` rows that copy a reference row, the share
        ``expected`` of fresh rows, and whether the first is clearly ``excessive``.
    groups
        With ``groups``, each one's ``label``, ``sample_size``, ``scores`` by name at ``curve_q``,
        and the ``ratio`` of the first dataset's to the second's. The lowest ratio comes first. The
        scores above are then geometric means over the groups, and ``sample_size`` is their median.
    unpaired
        The groups that were left out, since some dataset has too few samples of them.

    Examples
    --------
    >>> import diversa as dv
    >>> result = dv.compare({"many": list("abcd") * 10, "few": list("ab") * 20}, qs=[1])
    >>> result.verdict, result.scores["many"].round(2), result.scores["few"].round(2)
    ('more diverse', array([4.]), array([2.]))
    """

    verdict: str = field(init=False)
    sample_size: int
    qs: tuple[float, ...]
    kernel: Kernel
    scores: dict[Any, Array]
    low: dict[Any, Array] = field(repr=False)
    high: dict[Any, Array] = field(repr=False)
    n_samples: dict[Any, int] = field(repr=False)
    contrasts: list[Contrast] = field(repr=False)
    curve: dict[Any, Array] = field(repr=False)
    curve_sizes: Array = field(repr=False)
    curve_q: float = field(repr=False)
    fidelity: dict[Any, Fidelity] = field(default_factory=dict, repr=False)
    copies: dict[Any, Copies] = field(default_factory=dict, repr=False)
    groups: list[GroupScores] = field(default_factory=list, repr=False)
    unpaired: list[Any] = field(default_factory=list, repr=False)
    texts: dict[Any, TextFacts] = field(default_factory=dict, repr=False)
    #: Unless the orders were asked for, the tables have only those that the verdicts rest on.
    _shows_every_order: bool = field(default=True, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "verdict", self.contrasts[0].verdict)

    def __str__(self) -> str:
        return "\n".join([*map(str, self.contrasts), *remarks(self)])

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for strict JSON."""
        return {
            "verdict": self.verdict,
            "sample_size": self.sample_size,
            **self.kernel.to_record(),
            "datasets": list(map(self._dataset, self.scores)),
            "contrasts": [contrast.to_dict() for contrast in self.contrasts],
            "curve_q": order_for_json(self.curve_q),
            "groups": list(map(_group_dict, self.groups)),
            "unpaired": list(map(label_for_json, self.unpaired)),
        }

    def to_frame(self) -> Any:
        """A pandas frame with a row per dataset and order.

        The columns are ``dataset``, ``q``, ``vendi``, ``low`` and ``high``. The ratios are in each
        of the ``contrasts``.
        """
        return data_frame(
            {
                "dataset": [name for name in self.scores for _ in self.qs],
                "q": np.tile(self.qs, len(self.scores)),
                "vendi": np.concatenate(list(self.scores.values())),
                "low": np.concatenate(list(self.low.values())),
                "high": np.concatenate(list(self.high.values())),
            }
        )

    def _dataset(self, name: Any) -> dict[str, Any]:
        columns = (part[name].tolist() for part in (self.scores, self.low, self.high))
        curve = zip(self.curve_sizes.tolist(), self.curve[name].tolist(), strict=True)
        return {
            "name": str(name),
            "n_samples": self.n_samples[name],
            "scores": [
                {"q": order_for_json(q), "vendi": score, "low": low, "high": high}
                for q, score, low, high in zip(self.qs, *columns, strict=True)
            ],
            "curve": [{"sample_size": size, "vendi": score} for size, score in curve],
            "texts": self.texts[name]._asdict() if self.texts else None,
            "reference": self.fidelity[name]._asdict() if name in self.fidelity else None,
            "copies": self.copies[name]._asdict() if name in self.copies else None,
        }

    def _tables(self) -> list[TextTable]:
        deciding = {i for contrast in self.contrasts for i in contrast._deciding()}
        deciding = deciding or {self.qs.index(self.curve_q)}
        orders = {i: q for i, q in enumerate(self.qs) if self._shows_every_order or i in deciding}
        scores = [
            [str(name), f"{q:g}", figure(values[i]), span(self.low[name][i], self.high[name][i])]
            for i, q in orders.items()
            for name, values in self.scores.items()
        ]
        curve = [
            [f"{size:,}", *(figure(values[i]) for values in self.curve.values())]
            for i, size in enumerate(self.curve_sizes)
        ]
        scope = f"At {self.sample_size:,} samples each"
        if self.groups:
            scope = f"Within each of {len(self.groups):,} groups, at {self._group_sizes()} samples"
        tables = [
            TextTable(
                f"{scope}, {self.kernel.description()}",
                ["dataset", "q", "Vendi score", "95% interval"],
                scores,
            ),
            TextTable(
                f"By sample size, at q = {self.curve_q:g}",
                ["samples", *map(str, self.curve)],
                curve,
            ),
        ]
        if self.texts:
            tables.append(texts_table(self))
        if self.fidelity:
            tables.append(reference_table(self))
        if self.groups:
            tables.append(losses_table(self))
        return tables + [contrast._table(list(orders)) for contrast in self.contrasts]

    def _group_sizes(self) -> str:
        sizes = [group.sample_size for group in self.groups]
        return f"{min(sizes):,} to {max(sizes):,}" if min(sizes) < max(sizes) else f"{sizes[0]:,}"


def remarks(comparison: Comparison) -> list[str]:
    """What else a reader must know: empty texts, texts that were cut, and copying."""
    empty = [
        f"{texts.empty_share:.1%} of {name}'s texts are empty, and count as one repeated answer."
        for name, texts in comparison.texts.items()
        if texts.empty_share
    ]
    cut = [
        f"To be of equal length, {name}'s texts were cut from {texts.words:,.1f} words to "
        f"{texts.compared_words:,.1f}, on average."
        for name, texts in comparison.texts.items()
        if texts.compared_words < 0.95 * texts.words
    ]
    copying = [
        f"{name} copies the reference: {copies.share:.0%} of its rows are nearer to a "
        f"reference row than its neighbours are, against {copies.expected:.0%} of fresh rows."
        for name, copies in comparison.copies.items()
        if copies.excessive
    ]
    return empty + cut + copying


def texts_table(comparison: Comparison) -> TextTable:
    rows = [
        [str(name), f"{share:.1%}", f"{words:,.1f}", f"{compared:,.1f}"]
        for name, (share, words, compared) in comparison.texts.items()
    ]
    headings = ["dataset", "empty", "words", "as compared"]
    return TextTable("The share of empty texts, and the mean length of the rest", headings, rows)


def reference_table(comparison: Comparison) -> TextTable:
    rows = []
    for name, fidelity in comparison.fidelity.items():
        copies = comparison.copies[name]
        shares = f"{copies.share:.0%} (fresh rows: {copies.expected:.0%})"
        rows.append([str(name), *map(figure, fidelity[:3]), shares])
    size = next(iter(comparison.fidelity.values())).sample_size
    headings = ["dataset", "Fréchet distance", "precision", "recall", "copies"]
    return TextTable(f"Against the reference, at {size:,} samples each", headings, rows)


def losses_table(comparison: Comparison) -> TextTable:
    first, second, *_ = comparison.scores
    rows = [
        [
            shortened(" ".join(str(group.label).split()), 60),
            *map(figure, [*group.scores.values(), group.ratio]),
        ]
        for group in comparison.groups[:_LOSSES_SHOWN]
    ]
    caption = f"The groups where {first} is lowest against {second}, at q = {comparison.curve_q:g}"
    return TextTable(caption, ["group", *map(str, comparison.scores), "ratio"], rows)


def _group_dict(group: GroupScores) -> dict[str, Any]:
    scores = {str(name): score for name, score in group.scores.items()}
    return group._asdict() | {"label": label_for_json(group.label), "scores": scores}
