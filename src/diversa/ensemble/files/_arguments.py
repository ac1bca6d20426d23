"""What a public function was given, whether as arrays or as what ``read`` returns."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.ensemble import losses
from diversa.ensemble.files._predictions import Predictions
from diversa.ensemble.inputs._answers import are_labeled, as_cells
from diversa.ensemble.inputs._members import check_row_order, in_one_order
from diversa.ensemble.inputs._task import Task
from diversa.ensemble.inputs._votes import VoteRules


class Arguments(NamedTuple):
    predictions: Any
    y: Any
    classes: Any
    sample_weight: Any
    mask: Any
    groups: Any
    abstain: Any
    same: Any

    def checked(self, loss: str, ties: str = "smallest") -> tuple[losses.Loss, Task]:
        """The loss as it applies to these arguments, and the task that they make."""
        rules = VoteRules(ties, self.abstain, self.same)
        return losses.named(loss).checked(self.predictions, self.y, self.classes, rules)

    def refuse(self, function: str, *options: str) -> None:
        """Refuse what a ``Predictions`` brought along, where ignoring it would mislead."""
        for option in options:
            if getattr(self, option) is not None:
                raise InputError(
                    f"the predictions were read with {option}=, which {function} cannot allow "
                    "for. If it may be ignored, read them without it."
                )

    def of_rows(self, is_kept: Array) -> "Arguments":
        if is_kept.all():
            return self

        def kept(values: Any, name: str) -> Any:
            if values is None:
                return None
            if len(values) != len(is_kept):
                raise InputError(
                    f"{name} has length {len(values):,}, but y has {len(is_kept):,}. Give each "
                    "an entry per sample, and put the members on the first axis."
                )
            return values.iloc[is_kept] if hasattr(values, "iloc") else as_cells(values)[is_kept]

        def of_members(members: Any, name: str) -> Any:
            if isinstance(members, Mapping):
                return {key: kept(member, f"member {key!r}") for key, member in members.items()}
            listed = members if isinstance(members, list | tuple) else as_cells(members)
            return [kept(member, f"{name} {i}") for i, member in enumerate(listed)]

        return self._replace(
            predictions=of_members(self.predictions, "member"),
            mask=None if self.mask is None else of_members(self.mask, "the mask of member"),
            **{name: kept(getattr(self, name), name) for name in ("y", "sample_weight", "groups")},
        )


def gathered(predictions: Any, y: Any, **options: Any) -> Arguments:
    """A call's arguments. Those that it leaves out come from its ``Predictions``, if it has one."""
    given = Arguments(**dict.fromkeys(Arguments._fields) | options)
    given = given._replace(predictions=predictions, y=y)
    if isinstance(data := predictions, Predictions):
        held = {name: getattr(data, name) for name in ("y", "classes", "sample_weight", "mask")}
        held |= {"groups": data.groups, "same": data._same}
        left_out = {name: value for name, value in held.items() if getattr(given, name) is None}
        given = given._replace(predictions=data.by_member, **left_out)
    if _has_a_row_per_label(predictions, y):
        given = given._replace(
            predictions={name: predictions[name] for name in predictions.columns}
        )
    names = ("predictions", "y", "sample_weight", "groups")
    ordered = dict(zip(names, in_one_order(*(getattr(given, n) for n in names)), strict=True))
    check_row_order(**ordered, mask=given.mask)
    return given._replace(**ordered)


def _has_a_row_per_label(predictions: Any, y: Any) -> bool:
    """Whether it is a data frame whose columns must be the members."""
    is_table = hasattr(predictions, "columns") and hasattr(y, "__len__")
    return is_table and predictions.shape[0] == len(y) != predictions.shape[1]


def labeled_rows(predictions: Any, y: Any) -> Array:
    """A mask of the rows that have a label, and that are not marked as the members' training."""
    if y is None:
        raise InputError("there are no labels. Pass y, or read the predictions with labels=.")
    cells = as_cells(y)
    if not cells.ndim or not cells.size:
        raise InputError("y has no samples. Pass one label or target per sample.")
    is_labeled = are_labeled(cells)
    if not is_labeled.any():
        raise InputError("no row has a label. Fill in some, or leave the labels out.")
    is_training = predictions._is_training if isinstance(predictions, Predictions) else None
    return is_labeled if is_training is None else is_labeled & ~is_training


def unpacked(predictions: Any, y: Any = None, **options: Any) -> Arguments:
    """The arguments of a call that needs labels. A ``Predictions`` gives its labelled rows."""
    given = gathered(predictions, y, **options)
    if given.y is None or isinstance(predictions, Predictions):
        return given.of_rows(labeled_rows(predictions, given.y))
    return given


def without_labels(predictions: Any, **options: Any) -> Arguments:
    """The arguments of a call that takes every row, and no labels."""
    given = gathered(predictions, None, **options)
    return given._replace(y=None)
