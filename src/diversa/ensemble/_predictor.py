"""A fitted blend with what it must remember to be applied: its loss, members and classes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from diversa._core._arrays import Array
from diversa._core._display import for_json
from diversa._core._errors import InputError, message
from diversa.data._reading import listing
from diversa.ensemble.files._arguments import Arguments, without_labels
from diversa.ensemble.files._matching import matched, matched_names
from diversa.ensemble.files._predictions import NO_HEADINGS, Headings, Layout, Predictions
from diversa.ensemble.inputs._answers import (
    GAP,
    Answers,
    are_classes,
    as_cells,
    as_texts,
    coded,
    first_stray,
    is_missing,
    is_text,
    marked,
    normal_form,
)
from diversa.ensemble.inputs._task import Probabilities, Task
from diversa.ensemble.inputs._votes import Votes, single_columns
from diversa.ensemble.weights._blend import Blend
from diversa.ensemble.weights._combination import Combination
from diversa.ensemble.weights._sums import winners

# The fields that are saved as they are.
_PLAIN = ("is_named", "allowed", "abstain", "gives_labels", "gives_text")


@dataclass(frozen=True, eq=False)
class Predictor:
    loss: str
    blend: Blend
    layout: Layout
    #: Whether the members have names of their own, and not just positions.
    is_named: bool = False
    #: The labels that votes may have. None if each question has its own answers, or without votes.
    allowed: list[Any] | None = None
    #: What a sample without a vote gets, if not NaN.
    abstain: Any = None
    #: Whether the metric judges labels, so that probabilities and values become those.
    gives_labels: bool = False
    #: Whether the votes were text, which a few new ones may not show.
    gives_text: bool = False

    @classmethod
    def of(
        cls, blend: Blend, loss: str, task: Task, given: Arguments, data: Predictions | None
    ) -> Self:
        """For the members of this task, which is of the labelled rows of what was given."""
        members = task.members
        names = [str(key) for key in members.keys or range(members.count)]
        columns = task.columns.tolist() if isinstance(task, Probabilities) else members.columns
        if data is not None and isinstance(task, Probabilities):
            columns = data.classes or columns
        headings, paths = (NO_HEADINGS, ()) if data is None else (data._headings, data._paths)
        layout = Layout(
            names, columns, tuple(members.arrays[0].shape[1:]), headings, (), given.same, paths
        )
        abstain = None if is_missing(given.abstain) else for_json(given.abstain)
        predictor = cls(loss, blend, layout, members.keys is not None, None, abstain)
        if not isinstance(task, Votes):
            return predictor
        mark = data._abstain if abstain is None and data is not None else abstain
        layout = layout._replace(abstain=np.nan if mark is None else mark)
        answers = task.answers()
        predictor = replace(predictor, layout=layout, gives_text=is_text(answers.labels))
        if task.y is None:
            return predictor
        return replace(predictor, allowed=predictor._fixed_labels(answers, given))

    def _fixed_labels(self, answers: Answers, given: Arguments) -> list[Any] | None:
        votes, truth, labels = answers
        declared = [] if given.classes is None else as_cells(list(given.classes)).tolist()
        if declared and {*labels[np.unique(truth)].tolist()} <= {*declared}:
            return sorted({*labels.tolist(), *declared}, key=lambda x: (isinstance(x, str), x))
        if not are_classes(np.stack(votes), truth, len(labels)):
            return None
        # The rows without a label may still show that answers are open.
        columns = single_columns(given.predictions) or []
        if len(columns[0]) > len(truth):
            named = {str(i): cells for i, cells in enumerate(columns)}
            if first_stray(self._coded(named, labels.tolist())):
                return None
        return list(labels.tolist())

    def like(self) -> Layout:
        """What new predictions must match."""
        pairs = zip(self.layout.members, self.blend.weights, strict=True)
        return self.layout._replace(optional=tuple(name for name, weight in pairs if not weight))

    def predict(self, predictions: Any) -> Array:
        combination, scores = self.scores(predictions)
        if combination.kind == "values":
            return combination.as_given(scores.T.round() if self.gives_labels else scores.T)
        if combination.kind == "probabilities" and not self.gives_labels:
            return self._as_in_the_fit(combination, scores)
        codes = combination.codes(winners(scores))
        return marked(combination.classes[codes], codes < 0, self.abstain)

    def probabilities(self, predictions: Any) -> Array:
        if self.loss == "squared" or (self.layout.classes or self.allowed) is None:
            what = "values" if self.loss == "squared" else "answers that belong to no fixed classes"
            raise InputError(
                f"the members give {what}, so there are no probabilities. Use predict."
            )
        combination, scores = self.scores(predictions, is_dense=True)
        if combination.kind == "votes":
            scores = scores / scores.sum(axis=0).clip(1e-300)
        return self._as_in_the_fit(combination, scores)

    def scores(self, predictions: Any, *, is_dense: bool = False) -> tuple[Combination, Array]:
        """The members that have weight, without labels, and their blend's scores."""
        used = np.flatnonzero(self.blend.weights)
        used = used if len(used) else np.arange(len(self.blend.weights))
        blend = replace(self.blend, weights=self.blend.weights[used])
        given = self._arguments(predictions, used)
        is_dense |= blend.intercepts is not None or blend.offsets is not None
        if self.loss == "zero_one" and self.layout.classes is None:
            votes, _, labels = self._answers(given)
            combination = Combination.of_votes(np.stack(votes), None, labels, is_dense=is_dense)
        else:
            rule, task = given.checked(self.loss)
            self._check_columns(task)
            combination = rule.combination(task, is_dense=is_dense)
        return combination, blend.scores(combination)

    def _arguments(self, predictions: Any, used: Array) -> Arguments:
        """Just the members in use: by name where both sides have names, and else by position."""
        like, names = self.like(), [self.layout.members[i] for i in used]
        if hasattr(predictions, "columns") and self.is_named:  # a table with a column per member
            predictions = {name: predictions[name] for name in predictions.columns}
        if isinstance(predictions, Predictions):
            if self.is_named:
                predictions = matched(predictions, like, is_one_source=True)
            classes, predictions = predictions.classes, predictions.by_member
        else:
            classes = None
        if isinstance(predictions, Mapping) and self.is_named:
            by_name = {str(key): member for key, member in predictions.items()}
            new_names = matched_names(list(by_name), like)
            members = [by_name[new_names[name]] for name in names]
        else:
            listed = _listed(predictions)
            if len(listed) not in (len(like.members), len(used)):
                raise InputError(
                    f"predictions has {len(listed):,} members, but the fit had "
                    f"{len(like.members):,}. Pass the same ones, on the first axis."
                )
            members = listed if len(listed) == len(used) else [listed[i] for i in used]
        if like.classes and all(hasattr(m, "columns") and m.shape[1] > 1 for m in members):
            classes = None  # they name their own
            if self.loss == "squared" and all({*m.columns} == {*like.classes} for m in members):
                members = [member[like.classes] for member in members]
        elif self.loss != "squared":
            classes = classes or like.classes
        by_member = dict(zip(names, members, strict=True))
        return without_labels(by_member, classes=classes)

    def _answers(self, given: Arguments) -> Answers:
        columns = single_columns(given.predictions)
        if columns is None or len({*map(len, columns)}) > 1:
            raise InputError("the fit was on votes. Give every member one label per sample.")
        named = dict(zip(map("member {!r}".format, given.predictions), columns, strict=True))
        answers = self._coded(named, self.allowed)
        if self.allowed is None:
            labels = answers.labels if len(answers.labels) else np.zeros(1, int)
            if self.gives_text and not is_text(labels):
                labels = as_texts([*map(normal_form, labels.tolist())])
            return answers._replace(labels=labels)
        if stray := first_stray(answers):
            member, sample = stray
            raise InputError(
                f"{[*named][member]} has the label {columns[member][[sample]].tolist()[0]!r} at "
                f"sample {sample} (counting from 0), but the fit saw only "
                f"{listing([*map(str, self.allowed)])}. Correct it, or empty it if it is no vote. "
                + message("Or fit again, with all the classes in {--classes} or it as {--abstain}.")
            )
        positions = np.full(len(answers.labels) + 1, GAP, np.int32)  # the last is a gap's
        positions[answers.truth] = np.arange(len(self.allowed))
        return Answers([positions[votes] for votes in answers.votes], None, np.array(self.allowed))

    def _coded(self, members: dict[str, Array], labels: list[Any] | None) -> Answers:
        y, layout = None if labels is None else as_cells(labels), self.layout
        return coded(members, y, labels or (), layout.abstain, layout.same, are_known_votes=True)

    def _as_in_the_fit(self, combination: Combination, scores: Array) -> Array:
        """Probabilities as samples x classes, in the order of the fit's."""
        if self.layout.classes is None or np.prod(self.layout.shape) == 1:
            return combination.as_given(scores.T)
        return scores.T.clip(0, 1)[:, np.argsort(np.argsort(np.array(self.layout.classes)))]

    def _check_columns(self, task: Task) -> None:
        width, expected = task.members.width, int(np.prod(self.layout.shape))
        if width != expected:
            raise InputError(
                f"each member gives {width:,} numbers per sample, but gave {expected:,} in the "
                "fit. Give them the same columns."
            )
        if isinstance(task, Probabilities) and {*map(str, task.columns)} != {
            *map(str, np.array(self.layout.classes))
        }:
            raise InputError(
                f"the columns are for the classes {listing([*map(str, task.columns)])}, but the "
                f"fit had {listing([*map(str, self.layout.classes or ())])}. Give them the same."
            )

    def to_dict(self) -> dict[str, Any]:
        blend = {name: for_json(value) for name, value in vars(self.blend).items()}
        layout, headings = self.layout, self.layout.headings
        # Open answers and values would bring every label along.
        has_classes = self.loss != "squared" and (layout.classes or self.allowed) is not None
        spellings = {k: str(cell) for k, cell in headings.spellings.items() if k != str(cell)}
        headings = headings._replace(
            labels=headings.labels if has_classes else [],
            spellings={} if self.loss == "squared" else spellings,
        )
        return {
            "loss": self.loss,
            "members": layout.members,
            "weights": blend.pop("weights"),
            "blend": blend,
            "columns": layout.classes,
            "shape": list(layout.shape),
            "headings": headings._asdict(),
            "no_vote": for_json(layout.abstain),
            "needs_same": layout.same is not None,
        } | {name: getattr(self, name) for name in _PLAIN}

    @classmethod
    def from_dict(cls, saved: dict[str, Any], same: Any = None) -> Self:
        """Damage is one of the built-in errors."""
        blend = saved["blend"] | {"weights": saved["weights"]}
        blend = {k: np.array(x, float) if isinstance(x, list) else x for k, x in blend.items()}
        members, headings = list(map(str, saved["members"])), Headings(**saved["headings"])
        if blend["weights"].shape != (len(members),) or not np.isfinite(blend["weights"]).all():
            raise ValueError
        layout = Layout(members, saved["columns"], tuple(saved["shape"]), headings, (), same)
        layout = layout._replace(abstain=saved["no_vote"])
        return cls(saved["loss"], Blend(**blend), layout, **{name: saved[name] for name in _PLAIN})


def _listed(predictions: Any) -> list[Any]:
    if isinstance(predictions, Mapping):
        return list(predictions.values())
    if hasattr(predictions, "columns") or not hasattr(predictions, "__len__"):
        raise InputError(
            f"predictions is a {type(predictions).__name__}. Pass a list or dict with an entry per "
            "member, or read a table with ensemble.read(table, like=combiner)."
        )
    return list(predictions)
