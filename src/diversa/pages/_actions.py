"""What to do about a dataset: each step with its count, its reason and its command."""

import math
import os
from typing import Any

import numpy as np

from diversa._arrays import Array
from diversa._printing import count, rounded, shortened
from diversa.explain._copying import Copies
from diversa.pages._commands import Commands, unused
from diversa.pages._gaps import Gaps, Side
from diversa.pages._overview import Overview, Subject
from diversa.pages._page import Action

# A group is small under this share of the median one. A cluster is thin where its samples are this
# much rarer than the typical one.
_SMALL, _THIN = 0.5, 1.25
_NAMED = 3
# Under this gain from twice the samples, the source counts as used up.
_FLAT = 0.05
_FROM_NEW = "From a file of NEW candidates, this picks"


def actions_for(
    overview: Overview, subject: Subject, labels: str | None, gaps: Gaps | None
) -> list[Action]:
    """``labels`` is the column or the file that the subject's labels came from."""
    commands = Commands(subject.samples, subject.kernel)
    threshold = None if subject.threshold is None else f"{subject.threshold:g}"
    actions = [
        _drop(overview, commands, threshold),
        _check_labels(overview, commands, threshold, labels),
        _check_outliers(overview, commands, subject),
        fill(gaps, subject.kernel) if gaps else None,
        _grow_groups(overview, commands),
        None if gaps else _grow_clusters(overview, commands),
        _keep_collecting(overview, commands),
    ]
    return [action for action in actions if action]


def fill(gaps: Gaps, kernel: Any) -> Action | None:
    if not len(gaps.clusters):
        return None
    kinds = count(len(gaps.clusters), "kind")
    return Action(
        f"Collect about {gaps.missing:,} samples of {kinds} that {gaps.side.name} lacks beside "
        f"{gaps.other.name}",
        f"Those kinds would then be about as common as in {gaps.other.name}. {_FROM_NEW} what is "
        "not covered yet:",
        _pick_more(Commands(gaps.side.samples, kernel), gaps.missing, "coverage"),
        gaps.section().title,
    )


def drop_copies(side: Side, reference: Side, copies: Copies, kernel: Any, section: str) -> Action:
    commands, paths = Commands(side.samples, kernel), Commands(reference.samples, kernel).paths
    command = None
    if paths and len(paths) == 1:
        command = commands.command("dedup", "--against", *paths, "-o", commands.output("original"))
    return Action(
        f"Distrust the score of {side.name}: {copies.share:.0%} of its rows copy the reference",
        f"Of fresh rows, {copies.expected:.0%} would seem to. This drops the close copies:",
        command or commands.call("duplicates", "against=reference") + ".keep",
        section,
    )


def _drop(overview: Overview, commands: Commands, threshold: str | None) -> Action | None:
    duplicates = overview.duplicates
    if not duplicates.redundant:
        return None
    flags, arguments = _threshold(threshold)
    likeness = f"has a similarity of {duplicates.threshold:g} or more to"
    likeness = "is the same as" if duplicates.threshold == 1 else likeness
    return Action(
        f"Drop {count(duplicates.redundant, 'near-duplicate')}",
        f"Each {likeness} an earlier sample. That leaves {len(duplicates.keep):,}.",
        commands.command("dedup", *flags, "-o", commands.output("deduplicated"))
        or commands.call("duplicates", *arguments) + ".keep",
        "Near-duplicates",
    )


def _check_labels(
    overview: Overview, commands: Commands, threshold: str | None, labels: str | None
) -> Action | None:
    conflicts = overview.duplicates.conflicts
    if not len(conflicts):
        return None
    flags, arguments = _threshold(threshold)
    argument = f"labels={labels!r}" if labels else "labels=labels"
    return Action(
        f"Check the labels of {count(len(np.unique(conflicts)), 'sample')}",
        f"They form {count(len(conflicts), 'pair')} of near-duplicates whose labels differ.",
        (labels and commands.command("dedup", *flags, "--labels", labels))
        or commands.call("duplicates", *arguments, argument) + ".conflicts",
        "Labels that differ",
    )


def _check_outliers(overview: Overview, commands: Commands, subject: Subject) -> Action | None:
    if not len(overview.outliers):
        return None
    listing = "-o", unused("outliers", ".html"), "--json"
    size = len(overview.outliers)
    command = commands.command("report", *listing)
    call = commands.call("rarity")
    if subject.weights is not None:
        command, call = None, commands.call("rarity", "weights=weights")
    return Action(
        f"Look at {count(size, 'outlier')}",
        "They are far rarer than the rest: the most novel samples, or junk. This lists their rows:",
        command or f"{call}.argsort()[-{size}:]",
        "Outliers",
    )


def _grow_groups(overview: Overview, commands: Commands) -> Action | None:
    sizes = {label: len(rows) for label, rows in overview.members.items()}
    median = math.ceil(np.median(list(sizes.values()))) if sizes else 0
    small = sorted(
        (label for label in sizes if sizes[label] < _SMALL * median), key=sizes.__getitem__
    )
    if not small:
        return None
    named = ", ".join(
        f"“{shortened(str(label), 40)}” ({sizes[label]:,})" for label in small[:_NAMED]
    )
    missing = sum(median - sizes[label] for label in small)
    return Action(
        f"Collect {count(missing, 'sample')} for {count(len(small), 'small group')}",
        f"That would bring them to the median of {median:,}. The smallest: {named}. "
        "From a file of NEW candidates for them, this picks what is not covered yet:",
        _pick_more(commands, missing, "coverage"),
        "Groups",
    )


def _thin_clusters(overview: Overview) -> tuple[Array, Array]:
    """Those where a new sample adds most, the thinnest first, and every cluster's relative rarity.

    The log of a sample's rarity over the score is the gradient of the log score in its weight.
    """
    has_weight = ~np.isnan(overview.rarity)
    labels = overview.clusters.labels[has_weight]
    logs = np.log(overview.rarity[has_weight])
    size = len(overview.clusters.shares)
    counts = np.bincount(labels, minlength=size)
    sums = np.bincount(labels, logs - logs.mean(), minlength=size)
    ratios = np.exp(sums / np.maximum(counts, 1))
    order = np.argsort(-ratios, kind="stable")[:_NAMED]
    return order[ratios[order] > _THIN], ratios


def _grow_clusters(overview: Overview, commands: Commands) -> Action | None:
    thin, ratios = _thin_clusters(overview)
    words = overview.clusters.keywords
    if not len(thin):
        return None
    named = [
        f"{cluster} ({', '.join(words[cluster][:3])})" if words and words[cluster] else str(cluster)
        for cluster in thin
    ]
    size = int(np.isin(overview.clusters.labels, thin).sum())
    return Action(
        f"Collect more like {'clusters' if len(thin) > 1 else 'cluster'} {', '.join(named)}",
        f"The {count(size, 'sample')} there are up to {ratios[thin[0]]:.1f} times as rare as the "
        "typical one, so more of them raise the score most, unless they are junk. "
        f"{_FROM_NEW} those that add most:",
        _pick_more(commands, size, "vendi"),
        "Clusters",
    )


def _keep_collecting(overview: Overview, commands: Commands) -> Action | None:
    curve = overview.saturation
    if curve is None:
        return None
    size, score, low, high = curve._predictions()[0]
    if curve.new_share < 0.5:
        title = "Find a new source: this one mostly repeats itself"
    elif score < (1 + _FLAT) * curve.scores[-1]:
        title = "Expect new samples from this source, but few new kinds under this kernel"
    else:
        title = f"Keep collecting: {size // 2:,} more samples would add diversity"
    return Action(
        title,
        f"{curve._sentence()} The score of {size:,} would be {rounded(low)} to {rounded(high)}.",
        commands.command("score", "--saturation") or commands.call("saturation"),
        "Saturation",
    )


def _pick_more(commands: Commands, k: int, objective: str) -> str:
    paths, command = commands.paths, None
    if paths and len(paths) == 1 and os.path.exists(paths[0]):
        words = "-k", k, "--objective", objective, "--chosen", paths[0]
        command = commands.command("select", *words, "-o", commands.output("more"), inputs=["NEW"])
    chosen = f"objective={objective!r}", "chosen=data"
    if commands.is_dataset:
        return command or commands.call("select", str(k), *chosen, samples="new")
    return commands.call("select", str(k), chosen[0], "chosen=old_rows", samples="old_and_new")


def _threshold(threshold: str | None) -> tuple[list[str], list[str]]:
    """As flags, and as arguments."""
    return (["--threshold", threshold], [f"threshold={threshold}"]) if threshold else ([], [])
