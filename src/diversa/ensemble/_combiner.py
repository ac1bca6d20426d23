"""What ``fit`` returns: it predicts, explains its choice, and is saved as versioned JSON."""

import json
import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from diversa._core._arrays import Array
from diversa._core._display import Tabular, TextTable, count, data_frame, figure, for_json, span
from diversa._core._errors import InputError
from diversa.ensemble import losses
from diversa.ensemble._certificate import Certificate, statement
from diversa.ensemble._predictor import Predictor
from diversa.ensemble._validation import BASELINE, CrossValidation, in_words
from diversa.ensemble.files._predictions import Layout
from diversa.ensemble.files._weights import COMBINER, WEIGHTS_SUFFIXES
from diversa.storage._atomic import FilePath, check_destination, replacing

#: A pool's loss is split, and errors are correlated, on at most this many samples.
MOST_EXPLAINED = 10_000


class Panel(NamedTuple):
    """The best members at one cost."""

    cost: float
    members: list[str]
    #: The held-out metric of choosing and fitting a panel at this cost.
    score: float
    #: A 95% interval on that score less the best panel's.
    low: float
    high: float


class Findings(NamedTuple):
    """What a fit found, beside the fields that a ``Combiner`` shows."""

    samples: int
    #: How many of those it was fitted on.
    fitted: int
    member_scores: list[float]
    #: A 95% interval on the choice's score less the best member's.
    beside_best: list[float]
    #: A logarithmic pool's member loss and diversity.
    pool_split: list[float] | None
    budget: float | None
    costs: list[float] | None


@dataclass(frozen=True, eq=False, repr=False)
class Combiner(Tabular):
    """A fitted way to combine an ensemble's members. ``print`` it for what it chose and gained.

    Attributes
    ----------
    choice
        ``"equal_weights"``, ``"best_member"``, ``"fitted_weights"``, ``"log_pool"`` or
        ``"linear_pool"``. A decision follows after a plus sign: ``"threshold"``, ``"offsets"``,
        ``"temperature"`` or ``"rounding"``.
    metric
        The name of what it was fitted for.
    validation
        The ``CrossValidation`` of every choice. ``validation.scores[choice]`` is this one's.
    certificate
        With ``holdout``, the ``Certificate`` on its error rate. Otherwise None.
    coverage
        The share of the labelled samples on which each member gives an answer.
    effective_votes
        How many independent members all these voters are worth. None unless they vote.
    panels
        With ``costs``, the best panel at each cost that buys a better one, from the cheapest. Each
        has a ``cost``, ``members``, a held-out ``score``, and ``low`` and ``high``, which are a 95%
        interval on that score less the best panel's.

    Examples
    --------
    >>> from diversa import ensemble
    >>> y = ["4", "9", "16", "25"] * 5
    >>> combiner = ensemble.fit({"small": ["4", "6", None, "10"] * 5, "large": y}, y)
    >>> combiner.coverage, combiner.validation.scores[combiner.choice]
    (array([0.75, 1.  ]), 1.0)
    """

    choice: str
    metric: str
    validation: CrossValidation
    certificate: Certificate | None
    coverage: Array
    effective_votes: float | None
    panels: list[Panel]
    _predictor: Predictor
    _findings: Findings
    _correlations: Array = None

    def __repr__(self) -> str:
        return f"Combiner({self.choice!r}, {self.metric} {figure(self._score)})"

    def __str__(self) -> str:
        sentences = findings_in_words(self)
        if self.certificate is not None:
            sentences.append(statement(self.certificate))
        return "\n".join(sentences)

    @property
    def loss(self) -> str:
        """The loss's name, which says whether the members give values, probabilities or votes."""
        return self._predictor.loss

    @property
    def members(self) -> list[str]:
        """The members' names, or else their positions."""
        return list(self._predictor.layout.members)

    @property
    def classes(self) -> list[Any] | None:
        """The classes. None for values, and where each question has its own answers."""
        classes = self._predictor.layout.classes or self._predictor.allowed
        return None if self.loss == "squared" or classes is None else list(classes)

    @property
    def weights(self) -> Array:
        """One per member, and 0 for one that is not used. Only a pool's need not sum to 1."""
        return self._predictor.blend.weights.copy()

    @property
    def verdict(self) -> str:
        """In words, what it chose, and what that gains on equal weights and the best member."""
        return " ".join(self._sentences())

    def predict(self, predictions: Any) -> Array:
        """Combine the same members' predictions on new samples.

        Parameters
        ----------
        predictions
            As for ``fit``. Named members go by name, and one of weight 0 may then be absent. For
            files, pass ``ensemble.read(sources, like=combiner)``.

        Returns
        -------
        numpy.ndarray
            What the metric judges: labels, or else values or probabilities in the shape of one
            member's. A sample on which no member in use votes gets ``abstain``, or else NaN.

        Examples
        --------
        >>> from diversa import ensemble
        >>> combiner = ensemble.fit([[0.9, 0.2] * 9, [0.7, 0.4] * 9], [1, 0] * 9, metric="accuracy")
        >>> combiner.predict([[0.8, 0.1], [0.6, 0.3]])
        array([1, 0])
        """
        return self._predictor.predict(predictions)

    def predict_proba(self, predictions: Any) -> Array:
        """The classes' probabilities, of which ``predict`` takes the largest.

        A threshold or offsets are part of them. A vote that is no pool gives its shares.

        Parameters
        ----------
        predictions
            As for ``predict``.

        Returns
        -------
        numpy.ndarray
            In the shape of one member's probabilities. For votes, samples x ``classes``.

        Examples
        --------
        >>> from diversa import ensemble
        >>> combiner = ensemble.fit([[0.9, 0.2] * 9] * 2, [1, 0] * 9, metric="accuracy")
        >>> combiner.predict_proba([[0.75], [0.25]])
        array([0.5])
        """
        return self._predictor.probabilities(predictions)

    def save(self, path: FilePath) -> None:
        """Write it as JSON, for ``ensemble.load`` and the command's ``--weights``.

        Parameters
        ----------
        path
            The file, such as ``combiner.json``.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> from diversa import ensemble
        >>> combiner = ensemble.fit([[1.5, 2.5] * 5, [0.5, 1.5] * 5], [1, 2] * 5, loss="squared")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     combiner.save(path := pathlib.Path(folder, "combiner.json"))
        ...     ensemble.load(path).choice
        'equal_weights'
        """
        path = os.fspath(path)
        is_table = Path(path).suffix.lower() in WEIGHTS_SUFFIXES
        check_destination(path, self._predictor.layout.paths, (".json",) if is_table else ())
        text = json.dumps(COMBINER.stamped(self.to_dict()), indent=1, allow_nan=False, default=str)
        with replacing(path) as file:
            file.write(text.encode() + b"\n")

    def to_dict(self) -> dict[str, Any]:
        """Everything, ready for strict JSON."""
        panels = [{k: for_json(x) for k, x in panel._asdict().items()} for panel in self.panels]
        return {
            "choice": self.choice,
            "metric": self.metric,
            "verdict": self.verdict,
            **self._predictor.to_dict(),
            "validation": self.validation.to_dict(),
            "certificate": self.certificate and self.certificate.to_dict(),
            "coverage": for_json(self.coverage),
            "effective_votes": for_json(self.effective_votes),
            "panels": panels,
            "findings": {name: for_json(x) for name, x in self._findings._asdict().items()},
        }

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row per member: its metric, coverage, weight and any cost."""
        return data_frame({"member": self.members} | member_columns(self))

    @property
    def _layout(self) -> Layout:
        return self._predictor.like()

    @property
    def _score(self) -> float:
        return self.validation.scores[self.choice]

    def _sentences(self) -> list[str]:
        scores, findings = self.validation.scores, self._findings
        rows = f"{findings.fitted:,}" + f" of {findings.samples:,}" * (
            findings.fitted < findings.samples
        )
        sentences = [
            f"The choice is {in_words(self.choice)}, fitted on {rows} samples.",
            f"Its held-out {self.metric} is {figure(self._score)}.",
        ]
        if findings.costs is not None:
            used = np.flatnonzero(self.weights)
            cost = sum(findings.costs[i] for i in used)
            sentences.insert(1, f"It uses {count(len(used), 'member')}, at a cost of {cost:g}.")
        if findings.budget is not None:
            sentences.append(f"Every rival, too, stays within the budget of {findings.budget:g}.")
        rivals = {
            BASELINE: ("equal weights", self.validation.intervals.get(self.choice)),
            "best_member": ("the best member", findings.beside_best),
        }
        for rival, (name, interval) in rivals.items():
            if rival != self.choice and interval is not None:
                sentences.append(self._beside(name, scores[rival], *interval))
        top = (max if self.validation.higher_is_better else min)(scores, key=scores.__getitem__)
        if top not in rivals and figure(scores[top]) != figure(self._score):
            sentences.append(
                f"With {in_words(top)} it is {figure(scores[top])}, which is no clear gain."
            )
        if self.effective_votes is not None:
            worth = f"{self.effective_votes:.1f} independent ones"
            sentences.append(f"The {len(self.members):,} members' votes are worth {worth}.")
        return sentences

    def _beside(self, rival: str, score: float, low: float, high: float) -> str:
        is_better = (self._score > score) == self.validation.higher_is_better
        how = "better than" if is_better else "worse than"
        if low > 0 or high < 0:
            return f"That is clearly {how} {rival}, at {figure(score)}."
        if figure(score) == figure(self._score):
            return f"That is level with {rival}."
        return f"That is {how} {rival}, at {figure(score)}, but within the noise."

    def _tables(self) -> list[TextTable]:
        tables = [self._members_table(), self._gain_table(), *self._pool_tables()]
        tables.append(self.validation._tables()[0]._replace(caption="Choices"))
        return [*tables, self._panels_table()] if self.panels else tables

    def _members_table(self) -> TextTable:
        columns = member_columns(self)
        if self.coverage.min() == 1:
            del columns["coverage"]
        cells = {k: [*map("{:g}".format if k == "cost" else figure, x)] for k, x in columns.items()}
        numbers = {"number": [str(i + 1) for i in range(len(self.members))]} if self.panels else {}
        cells = {"member": self.members} | numbers | cells
        return TextTable("Members", list(cells), list(zip(*cells.values(), strict=True)))

    def _gain_table(self) -> TextTable:
        """From the mean member to the choice, in the user's metric."""
        each, scores = np.array(self._findings.member_scores), self.validation.scores
        best = int(np.nanargmax(each if self.validation.higher_is_better else -each))
        ties = "; the better ones win a tie" if self.loss == "zero_one" else ""
        way, _, decision = self.choice.partition("+")
        entries = [
            ("mean member", np.nanmean(each), ""),
            ("best member", each[best], f"{self.members[best]}, on the samples of the fit"),
            ("equal weights", scores[BASELINE], "what the members' diversity gives" + ties),
        ]
        if way != BASELINE:
            entries.append((in_words(way).removeprefix("the "), scores[way], "held out"))
        if decision:
            entries.append((f"with {in_words(decision)}", self._score, self._decision(decision)))
        cells = [[name, figure(value), words] for name, value, words in entries]
        return TextTable("From the members to the choice", [self.metric, "value", ""], cells)

    def _pool_tables(self) -> list[TextTable]:
        if self._findings.pool_split is None:
            return []
        member_loss, diversity = self._findings.pool_split
        samples = min(self._findings.fitted, MOST_EXPLAINED)
        rows = [
            ["member loss", figure(member_loss), "their mean, as the pool scales them"],
            ["diversity", figure(diversity), "their mean KL divergence from the pool"],
            ["pool's loss", figure(member_loss - diversity), f"on {samples:,} of its own samples"],
        ]
        return [TextTable("The pool's cross-entropy", ["cross-entropy", "value", ""], rows)]

    def _decision(self, decision: str) -> str:
        blend = self._predictor.blend
        if decision == "rounding":
            return f"to the nearest of {len(blend.levels):,} targets"
        if decision == "temperature":
            return f"of {blend.temperature:.3g}"
        if decision == "threshold":
            cut = 1 / (1 + np.exp(blend.offsets[1] - blend.offsets[0]))
            return f"at a calibrated probability of {cut:.3g}"
        return f"from {blend.offsets.min():+.2f} to {blend.offsets.max():+.2f} on the logits"

    def _panels_table(self) -> TextTable:
        numbers = {name: str(i) for i, name in enumerate(self.members, 1)}
        rows = [
            [
                f"{panel.cost:g}",
                figure(panel.score),
                span(panel.low, panel.high) if panel.low < panel.high else "",
                "all"
                if panel.members == self.members
                else " ".join(map(numbers.__getitem__, panel.members)),
            ]
            for panel in self.panels
        ]
        return TextTable(
            "Panels", ["cost", self.metric, "less the best: 95% interval", "members"], rows
        )


def member_columns(combiner: Combiner) -> dict[str, Any]:
    findings = combiner._findings
    costs = {} if findings.costs is None else {"cost": findings.costs}
    columns = {combiner.metric: findings.member_scores, "coverage": combiner.coverage}
    return columns | costs | {"weight": combiner.weights}


def predictor_of(combiner: Combiner) -> Predictor:
    return combiner._predictor


def error_correlations(combiner: Combiner) -> Array:
    """Between each two members. None once it has been saved."""
    return combiner._correlations


def findings_in_words(combiner: Combiner) -> list[str]:
    return [*combiner._sentences(), *([cheapest_sentence(combiner)] if combiner.panels else [])]


def cheapest_good_panel(combiner: Combiner) -> Panel:
    """The cheapest that is not clearly worse than the best."""
    return next(panel for panel in combiner.panels if not (panel.low > 0 or panel.high < 0))


def cheapest_sentence(combiner: Combiner) -> str:
    panel = cheapest_good_panel(combiner)
    sentence = (
        f"The cheapest panel that is not clearly behind the best costs {panel.cost:g}, with a "
        f"held-out {combiner.metric} of {figure(panel.score)}: {', '.join(panel.members)}."
    )
    if lag := -panel.low if combiner.validation.higher_is_better else panel.high:
        sentence += f" It may be up to {figure(lag)} behind."
    return sentence


def load(path: FilePath, *, same: Callable[[Any], Hashable] | None = None) -> Combiner:
    """Open a saved ``Combiner``.

    Parameters
    ----------
    path
        What ``Combiner.save`` or the command's ``-o FILE.json`` wrote.
    same
        The function that it was fitted with, if any. A file holds no code.

    Returns
    -------
    Combiner
        It predicts what the saved one did.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from diversa import ensemble
    >>> combiner = ensemble.fit([[1.5, 2.5] * 5, [0.5, 1.5] * 5], [1, 2] * 5, loss="squared")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     combiner.save(path := pathlib.Path(folder, "combiner.json"))
    ...     ensemble.load(path).predict([[3.5], [4.5]])
    array([4.])
    """
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its name.") from None
    with COMBINER.reading(path):
        saved = json.loads(content)
        if not COMBINER.recognizes(saved, path):
            raise ValueError
        if saved["needs_same"] and same is None:
            raise InputError(
                f"{path} was fitted with a rule of your own for equal answers, which a file cannot "
                "hold. Open it in Python, with ensemble.load(path, same=...)."
            )
        combiner = from_dict(saved, same)
        losses.LOSSES[combiner.loss], str(combiner), combiner._tables()  # damage shows here
        return combiner


def from_dict(saved: dict[str, Any], same: Any = None) -> Combiner:
    """From what ``to_dict`` gave, where infinity and NaN are text."""

    def numbers(x: Any) -> Any:
        if isinstance(x, dict):
            return {key: numbers(value) for key, value in x.items()}
        return [*map(numbers, x)] if isinstance(x, list) else float(x) if isinstance(x, str) else x

    validation = {key: x for key, x in saved["validation"].items() if key != "verdict"}
    validation |= numbers({key: validation[key] for key in ("scores", "differences", "intervals")})
    validation["intervals"] = {key: tuple(x) for key, x in validation["intervals"].items()}
    if (certificate := saved["certificate"]) is not None:
        certificate = Certificate(
            **certificate | {"assumptions": tuple(certificate["assumptions"])}
        )
    panels = [
        p | numbers({key: p[key] for key in ("score", "low", "high")}) for p in saved["panels"]
    ]
    return Combiner(
        saved["choice"],
        saved["metric"],
        CrossValidation(**validation),
        certificate,
        np.array(saved["coverage"], float),
        numbers(saved["effective_votes"]),
        [Panel(**panel) for panel in panels],
        Predictor.from_dict(saved, same),
        Findings(**numbers(saved["findings"])),
    )
