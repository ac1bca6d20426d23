"""The rule by which a layer counts as collapsed. The manual states it for users.

Its thresholds come from the design half of ``experiments/collapse``. After changing one, run that
again: the docs give the rates on the other half.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

Entry: TypeAlias = dict[str, Any]

# A layer is dead above this share of rows that are all zeros, or of features that are constant.
_DEAD = 0.9
# Above this share of constant features, the rule is in doubt, and advises as for a dead layer.
_MOSTLY_CONSTANT = 0.5
# Under this plain score the rows point the same way, unless the standardized score excuses it.
_ALIKE = 1.1
# Under this, what is left after centring is less than half a percent of a row's length.
_IDENTICAL = 1.0002
# Healthy runs lose directions too: early on, for a while, up to five in six.
# So a fall by the first factor is a collapse at once, and by the second only if it lasts.
_SURE_FALL = 10
_LASTING_FALL = 5
# A lasting fall counts only while the plain score is under this.
_NARROW = 1.8
# A fall by this factor is worth a doubt.
_NOTABLE_FALL = 3
# Weight decay shrinks a normalised layer without harm, so a fall in the features' standard
# deviation counts only if it ends under this.
_LEAST_SPREAD = 0.05

_ROWS = {"exact": "the measured rows", "recent": "the latest training rows"}
_ADVICE = {
    "nonfinite": "Lower the learning rate, clip the gradients, and check the inputs and any half "
    "precision.",
    "dead": "Lower the learning rate or the weight decay, warm up, or use a leaky activation.",
    "vanishing": "Lower the weight decay, or in a VAE the weight of the KL term.",
    "alike": "Check what should keep samples apart, such as a stop-gradient, negatives or a "
    "variance term, and lower the learning rate.",
}
_FEW_CLASSES = " If the task has this few classes, measure a loader with its labels."
_PROBE = "A probe shows whether anything was lost: pass probe= to the monitor."


class Verdict(NamedTuple):
    #: The kind of collapse, if there is one.
    kind: str | None = None
    #: Without a kind, this says why the rule cannot decide. It is empty if there is no sign.
    evidence: str = ""
    advice: str = ""

    def fields(self) -> Entry:
        """What a record keeps of it."""
        if not self.evidence:
            return {"collapse": None, "verdict": "no sign"}
        return {
            "collapse": self.kind,
            "verdict": "unclear" if self.kind is None else "collapsed",
            "evidence": self.evidence,
            "advice": self.advice,
        }


class _Trajectory(NamedTuple):
    """A layer's scores on one source of rows, from the baseline to now."""

    rows: str
    past: list[Entry]
    now: Entry

    def peak(self, score: str) -> float:
        return float(max(scores[score] for scores in [*self.past, self.now]))

    def fall(self, score: str) -> float:
        return self.peak(score) / self.now[score] if self.now[score] else 1.0

    def constant_features(self) -> str:
        return f"{self.now['constant']:.0%} of its features are the same in all {self.rows}"

    def directions_lost(self) -> str:
        return (
            f"{self.rows} have gone from {self.peak('standardized'):.3g} effective directions to "
            f"{self.now['standardized']:.3g} (standardized; the plain score is "
            f"{self.now['vendi']:.3g})"
        )


def judge(layer: Entry, earlier: Sequence[Entry]) -> Verdict:
    """The verdict on a layer, from its entry in this record and its entries in earlier ones."""
    if not any(source in layer for source in ("exact", "running")):
        return Verdict(None, "it has no scores", "Call model.train(), or monitor.measure(loader).")
    classes = _classes([*earlier, layer])
    trajectories = list(_trajectories(layer, earlier))
    was_shrunk = bool(earlier) and earlier[-1].get("collapse") == "shrunk"
    sign = _outright_collapse(layer, classes)
    for trajectory in trajectories:
        sign = sign or _decline(trajectory, classes, was_shrunk)
    if sign is not None:
        kind, evidence = sign
        return Verdict(kind, evidence, _advice(kind, layer, classes))
    for trajectory in trajectories:
        if doubt := _doubt(trajectory, classes):
            evidence = f"{doubt}, as in some healthy runs and some collapsing ones"
            return Verdict(None, evidence, _PROBE)
    if not trajectories or not any("baseline" in entry for entry in [*earlier, layer]):
        return Verdict(
            None,
            "there is no baseline from before training to compare with",
            "Make the monitor before the first step, and let it see 256 rows or measure a loader.",
        )
    return Verdict()


def _advice(kind: str, layer: Entry, classes: float | None) -> str:
    if kind not in ("alike", "shrunk"):
        return _ADVICE[kind]
    constant = max(layer.get(source, {}).get("constant") or 0 for source in _ROWS)
    if constant > _MOSTLY_CONSTANT:
        return f"{constant:.0%} of its features are constant. {_ADVICE['dead']}"
    if kind == "shrunk" and classes is None:
        return _ADVICE["alike"] + _FEW_CLASSES
    return _ADVICE["alike"]


def _outright_collapse(layer: Entry, classes: float | None) -> tuple[str, str] | None:
    """The kind and the evidence of a collapse that shows without any earlier scores."""
    for source in ("exact", "running"):
        if source in layer and (share := layer[source]["nonfinite"]):
            return "nonfinite", f"{share:.2%} of its rows hold NaN or infinity"
    sources = [layer[source] for source in _ROWS if source in layer] or [layer["running"]]
    for scores in sources:
        if scores["dead"] > _DEAD:
            return "dead", f"{scores['dead']:.0%} of its rows are all zeros"
        # One feature, one sample or one class can have but one direction.
        ceiling = min(layer["width"], scores["n_samples"], classes or layer["width"])
        if ceiling <= 1 or scores["vendi"] is None:
            continue
        # An offset or a few huge features lower the plain score, and not the standardized one.
        is_narrow = scores.get("standardized", 2) < 2 and scores["vendi"] < ceiling**0.5
        if scores["vendi"] < (_ALIKE if is_narrow else _IDENTICAL):
            return "alike", f"all its rows point the same way (score {scores['vendi']:.3f})"
    return None


def _decline(
    trajectory: _Trajectory, classes: float | None, was_shrunk: bool
) -> tuple[str, str] | None:
    """The kind and the evidence of a collapse that shows against the earlier scores."""
    now = trajectory.now
    if _is_under_classes(now, classes):
        before, peak = trajectory.past[-1], trajectory.peak("standardized")
        is_not_rising = was_shrunk or now["standardized"] <= before["standardized"]
        lasts = _is_low(before, peak) and _is_low(now, peak) and is_not_rising
        if lasts or trajectory.fall("standardized") >= _SURE_FALL:
            of_classes = "" if classes is None else f", for {classes:.3g} classes"
            return "shrunk", trajectory.directions_lost() + of_classes
    if now["constant"] > _DEAD >= trajectory.past[0]["constant"]:
        return "dead", trajectory.constant_features()
    if now["spread"] < _LEAST_SPREAD and trajectory.fall("spread") >= _NOTABLE_FALL:
        return "vanishing", (
            f"the features' standard deviation in {trajectory.rows} has gone from "
            f"{trajectory.peak('spread'):.3g} to {now['spread']:.3g}"
        )
    return None


def _doubt(trajectory: _Trajectory, classes: float | None) -> str | None:
    """The evidence of a change that may or may not be a collapse."""
    now = trajectory.now
    if now["constant"] > max(_MOSTLY_CONSTANT, 2 * trajectory.past[0]["constant"]):
        return trajectory.constant_features()
    if not _is_under_classes(now, classes):
        return None
    if trajectory.fall("standardized") >= _NOTABLE_FALL:
        return trajectory.directions_lost()
    if trajectory.fall("centered") >= _SURE_FALL:
        return (
            f"a few features have come to swamp the rest: the centered score of {trajectory.rows} "
            f"has gone from {trajectory.peak('centered'):.3g} to {now['centered']:.3g}"
        )
    return None


def _is_low(scores: Entry, peak: float) -> bool:
    return bool(scores["vendi"] < _NARROW and scores["standardized"] * _LASTING_FALL <= peak)


def _is_under_classes(scores: Entry, classes: float | None) -> bool:
    """Whether the scores are low even for a classifier, which needs only a direction per class."""
    return classes is None or max(scores["vendi"], scores["standardized"]) < classes / 2


def _classes(entries: list[Entry]) -> float | None:
    """The effective number of labels in the latest measurement."""
    measured = [entry["exact"] for entry in entries if "exact" in entry]
    return measured[-1].get("classes") if measured else None


def _trajectories(layer: Entry, earlier: Sequence[Entry]) -> Iterator[_Trajectory]:
    for source, rows in _ROWS.items():
        now = layer.get(source, {})
        if now.get("standardized") is None:
            continue
        baselines = [entry.get("baseline", {}).get(source) for entry in [*earlier, layer]]
        # A score is capped by the rows, so a much larger measurement is no fair peak.
        past = [
            scores
            for scores in filter(None, [*baselines, *(entry.get(source) for entry in earlier)])
            if scores.get("standardized") and scores["n_samples"] <= 2 * now["n_samples"]
        ]
        if past:
            yield _Trajectory(rows, past, now)
