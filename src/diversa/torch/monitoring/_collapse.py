"""The rule by which a layer counts as collapsed. The manual outlines it for users.

Its thresholds come from the design families of ``experiments/collapse``. A change that is made for
the sake of the held-out families spends them, and the docs then need new ones.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from diversa.storage._history import Record
from diversa.torch.monitoring._course import Course, Entry, Trajectory

# A layer is dead above this share of rows that are all zeros, or of features that are constant.
_DEAD = 0.9
# A lesser share, which raises a doubt and shapes the advice.
_MOSTLY = 0.5
# Under this plain score the rows point the same way, unless the standardized score excuses it.
_ALIKE = 1.1
# Under this, what is left after centring is less than half a percent of a row's length.
_IDENTICAL = 1.0002
# An embedding that is compared by angle has nothing left under this plain score.
_PARALLEL = 1.01
# Rows are the same if they vary by less than this share of their mean.
_SAME = 0.005
# Rows are noise if they have this share of white noise's score, and vary by less than the second
# share of their mean.
_WHITE = 0.8
_NOISE = 0.5
# A figure has really changed if it has grown or shrunk by this factor.
_CHANGED = 1.5
# Healthy runs lose directions too: early on, for a while, up to five in six.
# So a fall by the first factor is a collapse at once, and by the second only if it lasts.
_SURE_FALL = 10
_LASTING_FALL = 5
# A lasting fall counts only while the plain score is under this.
_NARROW = 1.8
# A fall by this factor is worth a doubt.
_NOTABLE_FALL = 3
# A fall by this factor from the usual level is a collapse if the loss is back at its start.
_LAPSE = 2
# Weight decay shrinks a normalised layer without harm, so a fall in the features' standard
# deviation counts only if it ends under this.
_LEAST_SPREAD = 0.05

_PROBE = "A probe shows whether anything was lost: pass probe= to the monitor."


class Sign(NamedTuple):
    kind: str
    evidence: str
    #: Where a layer's entries hold the figure that shows it, such as ``recent.spread``.
    curve: str


def judge(name: str, record: Record, earlier: Sequence[Record]) -> Entry:
    """What a record keeps of the verdict on one of its layers."""
    course = Course(name, record, earlier)
    if not course.now.keys() & {"exact", "running"}:
        return _unclear("it has no scores", "Call model.train(), or monitor.measure(loader).")
    if broken := _not_finite(course):
        return _collapsed(broken, course)
    sign = _outright_collapse(course)
    for trajectory in course.trajectories:
        sign = sign or _decline(trajectory, course)
    sign = sign or _relapse(course)
    doubt = next(filter(None, (_doubt(each, course) for each in course.trajectories)), None)
    if (shown := sign or doubt) and (probe := course.probe_that_holds()):
        evidence = f"{shown.evidence}, but its probe holds at {probe[1]:.3g}"
        return _no_sign() | {"evidence": evidence, "curve": f"probe.{probe[0]}"}
    if sign:
        return _collapsed(sign, course)
    if doubt:
        evidence = f"{doubt.evidence}, as in some healthy runs and some collapsing ones"
        return _unclear(evidence, _PROBE) | {"curve": doubt.curve}
    if not course.has_baseline:
        return _unclear(
            "there is no baseline from before training to compare with",
            "Make the monitor before the first step, and let it see 256 rows or measure a loader.",
        )
    for trajectory in course.trajectories:
        if trajectory.fall("standardized") >= _NOTABLE_FALL:
            evidence = f"{_directions_lost(trajectory).evidence}, {_for_task(course)}"
            return _no_sign() | {"evidence": evidence, "curve": trajectory.curve("standardized")}
    return _no_sign()


def _no_sign() -> Entry:
    return {"collapse": None, "verdict": "no sign"}


def _unclear(evidence: str, advice: str) -> Entry:
    return {"collapse": None, "verdict": "unclear", "evidence": evidence, "advice": advice}


def _collapsed(sign: Sign, course: Course) -> Entry:
    told = {"evidence": sign.evidence, "advice": _advice(sign.kind, course), "curve": sign.curve}
    return {"collapse": sign.kind, "verdict": "collapsed", **told}


def _not_finite(course: Course) -> Sign | None:
    for source in ("exact", "running"):
        if source in course.now and (share := course.now[source]["nonfinite"]):
            evidence = f"{share:.2%} of its rows hold NaN or infinity"
            return Sign("nonfinite", evidence, f"{source}.nonfinite")
    return None


def _outright_collapse(course: Course) -> Sign | None:
    """A collapse that shows without any earlier scores."""
    # Targets such as years vary little about their mean, and so do their rows. Yet they spread.
    has_targets = course.has_head or course.is_narrow
    grown = {
        t.source for t in course.trajectories if has_targets and t.growth("spread") >= _CHANGED
    }
    for source, scores in course.latest.items():
        # Where one class is rare, a healthy layer may be silent on all the others.
        if scores["dead"] == 1 or (scores["dead"] > _DEAD and not course.is_narrow):
            return Sign("dead", f"{scores['dead']:.0%} of its rows are all zeros", f"{source}.dead")
        # One sample or one class may have but one row.
        if min(scores["n_samples"], scores.get("classes", 2)) <= 1 or scores["vendi"] is None:
            continue
        if source in grown:
            continue
        # An offset or a few huge features lower the plain score, and not the standardized one.
        # A few rows have no such score, and must then be parallel to within half a percent.
        directions = scores.get("standardized", 1 if scores["vendi"] < _IDENTICAL else 2)
        if scores["vendi"] < _ALIKE and directions < min(2, course.floor):
            evidence = f"all its rows point the same way (score {scores['vendi']:.3f})"
            return Sign("alike", evidence, f"{source}.vendi")
        if scores.get("spread", 1) < _SAME * scores.get("offset", 0):
            share = scores["spread"] / scores["offset"]
            evidence = f"all its rows are the same, to within {share:.2%} of their mean"
            return Sign("alike", evidence, f"{source}.spread")
    return None


def _decline(trajectory: Trajectory, course: Course) -> Sign | None:
    """A collapse that shows against the earlier scores."""
    now = trajectory.now
    if max(now["vendi"], now["standardized"]) < course.floor:
        before, peak = trajectory.past[-1], trajectory.peak("standardized")
        is_not_rising = course.was == "shrunk" or now["standardized"] <= before["standardized"]
        lasts = _is_low(before, peak) and _is_low(now, peak) and is_not_rising
        if lasts or trajectory.fall("standardized") >= _SURE_FALL:
            sign = _directions_lost(trajectory)
            if course.has_head:
                return sign._replace(evidence=f"{sign.evidence}, {_for_task(course)}")
            return sign
        if (
            not course.has_head
            and now["vendi"] < _PARALLEL
            and trajectory.fall("vendi") >= _CHANGED
        ):
            evidence = (
                f"{trajectory.rows} have come to point the same way: their score has gone from "
                f"{trajectory.peak('vendi'):.3g} to {now['vendi']:.3f}"
            )
            return Sign("alike", evidence, trajectory.curve("vendi"))
    if now["constant"] > _DEAD >= trajectory.past[0]["constant"] and not course.is_narrow:
        return _constant_features(trajectory)
    if now["spread"] < _LEAST_SPREAD * course.scale and trajectory.fall("spread") >= _NOTABLE_FALL:
        return _fading(trajectory)
    if _is_only_noise(trajectory, course):
        evidence = (
            f"{trajectory.rows} are one row plus noise, such as dropout's: their features have "
            f"ceased to vary together (the standardized score is up to {now['standardized']:.3g})"
        )
        return Sign("alike", evidence, trajectory.curve("standardized"))
    return None


def _relapse(course: Course) -> Sign | None:
    """A change that a healthy layer may show too, in a run whose loss says that it did harm."""
    if (losses := course.relapse()) is None:
        return None
    for trajectory in course.trajectories:
        # A collapse that lasts would become the usual level.
        fall = trajectory.fall if course.was else trajectory.lapse
        if fall("varying") >= _LAPSE:
            sign = _constant_features(trajectory)
        elif fall("relative spread") >= _LAPSE:
            sign = _converging(trajectory)
        elif fall("spread") >= _LAPSE:
            sign = _fading(trajectory)
        else:
            continue
        evidence = f"{sign.evidence}, and the loss is back from {losses[0]:.3g} to {losses[1]:.3g}"
        return sign._replace(evidence=evidence)
    return None


def _doubt(trajectory: Trajectory, course: Course) -> Sign | None:
    """A change that may or may not be a collapse."""
    now = trajectory.now
    least = _DEAD if course.is_narrow else _MOSTLY
    if now["constant"] > max(least, 2 * trajectory.past[0]["constant"]):
        return _constant_features(trajectory)
    is_enough = course.has_head and max(now["vendi"], now["standardized"]) >= course.needs / 2
    if is_enough or course.is_narrow:
        return None
    if trajectory.fall("standardized") >= _NOTABLE_FALL:
        return _directions_lost(trajectory)
    if trajectory.fall("centered") >= _SURE_FALL:
        evidence = (
            f"a few features have come to swamp the rest: the centered score of {trajectory.rows} "
            f"has gone from {trajectory.peak('centered'):.3g} to {now['centered']:.3g}"
        )
        return Sign("shrunk", evidence, trajectory.curve("centered"))
    return None


def _is_only_noise(trajectory: Trajectory, course: Course) -> bool:
    """Dropout keeps the training rows apart when the inputs no longer do, and raises the score."""
    now = trajectory.now
    few, many = sorted((course.now["width"], now["n_samples"]))
    of_noise = few * math.exp(-few / many / 2)  # the entropy of Marchenko and Pastur's law
    least = min(scores["standardized"] for scores in trajectory.past)
    return bool(
        now["standardized"] >= max(_WHITE * of_noise, _NOTABLE_FALL * least)
        and now["spread"] < _NOISE * now["offset"]
        and trajectory.fall("spread") >= _CHANGED
    )


def _is_low(scores: Entry, peak: float) -> bool:
    return bool(scores["vendi"] < _NARROW and scores["standardized"] * _LASTING_FALL <= peak)


def _for_task(course: Course) -> str:
    return f"for a task that needs at most {course.needs:.3g}"


def _directions_lost(trajectory: Trajectory) -> Sign:
    evidence = (
        f"{trajectory.rows} have gone from {trajectory.peak('standardized'):.3g} effective "
        f"directions to {trajectory.now['standardized']:.3g} (standardized; the plain score is "
        f"{trajectory.now['vendi']:.3g})"
    )
    return Sign("shrunk", evidence, trajectory.curve("standardized"))


def _constant_features(trajectory: Trajectory) -> Sign:
    evidence = (
        f"{trajectory.now['constant']:.0%} of its features are the same in all {trajectory.rows}"
    )
    return Sign("dead", evidence, trajectory.curve("constant"))


def _fading(trajectory: Trajectory) -> Sign:
    evidence = (
        f"the features' standard deviation in {trajectory.rows} has gone from "
        f"{trajectory.peak('spread'):.3g} to {trajectory.now['spread']:.3g}"
    )
    return Sign("vanishing", evidence, trajectory.curve("spread"))


def _converging(trajectory: Trajectory) -> Sign:
    evidence = (
        f"{trajectory.rows} vary {trajectory.fall('relative spread'):.3g} times less about their "
        "mean than they did"
    )
    return Sign("alike", evidence, trajectory.curve("vendi"))


def _advice(kind: str, course: Course) -> str:
    """Only what the run gives a reason for."""
    if kind == "nonfinite":
        return "Lower the learning rate, clip the gradients, and check for bad inputs or overflow."
    if course.has_divergence_term and not course.has_head:  # a student's loss is a KL term too
        return "Lower the weight of the KL term or warm it up, or lower the learning rate."
    steps = "Lower the learning rate or warm it up, and lower any weight decay."
    if any(scores["dead"] > _MOSTLY for scores in course.latest.values()):
        return f"{steps} A leaky activation keeps units from sticking at zero."
    is_stuck = any(scores.get("constant", 0) > _MOSTLY for scores in course.latest.values())
    if is_stuck or course.has_head or course.relapse():
        return steps
    # A negative loss is an agreement between views, which nothing in the loss itself opposes.
    if course.losses and course.losses[-1] < 0:
        return (
            f"Check what should keep samples apart, such as a stop-gradient or negatives. {steps}"
        )
    return f"Check that the loss keeps different samples apart. {steps}"
