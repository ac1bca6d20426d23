"""What to do about a dataset: each step with its count, its reason and its command."""

import math
import os
import shlex
from collections.abc import Iterator
from typing import Any

import numpy as np

from diversa._core._display import count, rounded, shortened
from diversa.curate._saturation import MOSTLY_NEW, forecasts, is_flat, saturation_sentence
from diversa.data._files import suffix_of
from diversa.data._locations import file_name, whole
from diversa.data._names import PROMPT_NAMES
from diversa.data._reading import name_of
from diversa.data.dataset._dataset import Dataset, view_of
from diversa.data.dataset._view import View
from diversa.kernels._base import NAMED, Kernel
from diversa.kernels._resolve import KernelLike
from diversa.pages._copies import CONFLICTS, DUPLICATES
from diversa.pages._gaps import Gaps
from diversa.pages._overview import Overview, Subject
from diversa.pages._page import Action

# A longer list of shards would bury the command.
_MOST_PATHS = 8
_KERNEL_OPTIONS = ("bandwidth", "n_features", "center", "zero")

# A group is small under this share of the median one, and so many standard errors below it.
_SMALL, _CLEARLY = 0.5, 3
# Labels of so many words are prompts, which may well share an answer.
_WORDS_OF_PROMPTS = 6
_NAMED = 3
_FROM_NEW = "From a file of NEW candidates, this picks"


class Commands:
    def __init__(self, samples: Any, kernel: KernelLike) -> None:
        self._view = view_of(samples) if isinstance(samples, Dataset) else None
        self._kernel, self._kernel_words = kernel, _kernel_words(kernel)
        #: None where no command could read these samples, or compare them so.
        self.paths = None if self._kernel_words is None else _paths(self._view)

    @property
    def is_dataset(self) -> bool:
        return self._view is not None

    def command(self, name: str, *words: Any, inputs: list[str] | None = None) -> str | None:
        """``inputs`` are other files of the same sort, to take the place of the dataset's."""
        if self._view is None or self.paths is None or self._kernel_words is None:
            return None
        given = list(map(str, words))
        options = [*_reading_words(self._view, given, inputs is None), *self._kernel_words]
        return shlex.join(["diversa", name, *(inputs or self.paths), *options, *given])

    def call(self, function: str, *arguments: str, samples: str | None = None) -> str:
        given = [samples or ("data" if self.is_dataset else "samples"), *arguments]
        if self._kernel is not None:
            given.append(f"kernel={repr(self._kernel) if type(self._kernel) is str else 'kernel'}")
        return f"dv.{function}({', '.join(given)})"

    def read_again(self) -> str:
        """The call that opens a source with the dataset's columns."""
        columns = list(self._view.options.columns) if self._view else []
        return f"dv.read(source, column={columns!r})" if columns else "dv.read(source)"

    def output(self, stem: str) -> str:
        """A name for rows in the input's format, which no file has yet."""
        if self._view is None or self._view.samples().is_in_folder:
            return unused(stem, "")  # image files go to a folder
        suffix = suffix_of(file_name(self._view.files.paths[0]))
        return unused(stem, suffix)


def actions_for(
    overview: Overview, subject: Subject, labels: str | None, gaps: Gaps | None
) -> list[Action]:
    """``labels`` is the column or the file that the subject's labels came from."""
    commands = Commands(subject.samples, subject.kernel)
    threshold = None if subject.threshold is None else f"{subject.threshold:g}"
    actions = [
        _drop(overview, subject, threshold, labels),
        _check_labels(overview, commands, threshold, labels),
        _check_outliers(overview, commands, subject),
        fill(gaps, subject.kernel) if gaps else None,
        _grow_groups(overview, commands),
        None if gaps else _grow_clusters(overview, commands),
        _keep_collecting(overview, commands),
    ]
    return [action for action in actions if action]


def fill(gaps: Gaps, kernel: Any) -> Action | None:
    if not len(gaps.wanted):
        return None
    kinds = count(len(gaps.wanted), "kind")
    return Action(
        f"Collect about {gaps.missing:,} samples of {kinds} that {gaps.side.name} lacks beside "
        f"{gaps.other.name}",
        f"Those kinds would then be about as common as in {gaps.other.name}. {_FROM_NEW} what is "
        "not covered yet:",
        _pick_more(Commands(gaps.side.samples, kernel), gaps.missing, "coverage"),
        gaps.section().title,
    )


def has_conflicts(overview: Overview, labels: str | None) -> bool:
    """Whether duplicates differ in their labels, and those are no prompts."""
    if not len(overview.duplicates.conflicts) or str(labels).lower() in {*PROMPT_NAMES, "user"}:
        return False
    words = [len(str(label).split()) for label in overview.members]
    return bool(np.median(words) < _WORDS_OF_PROMPTS)


def spared_sentence(overview: Overview) -> str:
    """Why fewer rows should be dropped than there are near-duplicates, if that is so."""
    safe = overview.droppable.found.redundant if overview.droppable else 0
    spared = overview.duplicates.redundant - safe
    if spared <= 0:
        return ""
    return (
        f"Keep {count(spared, 'near-duplicate')} that may differ in a label, in another text of "
        "the row, or in what the kernel cannot see."
    )


def _drop(
    overview: Overview, subject: Subject, threshold: str | None, labels: str | None
) -> Action | None:
    if overview.droppable is None:
        return None
    found, samples, kernel, is_by_label = overview.droppable
    commands, (flags, arguments) = Commands(samples, kernel), _threshold(threshold)
    if is_by_label:
        flags += ["--by", str(labels)]
        arguments.append(f"groups={labels!r}" if labels else "groups=labels")
    command = commands.command("dedup", *flags, "-o", commands.output("deduplicated"))
    if command is None or (is_by_label and not labels):
        rows = None if samples is subject.samples else commands.read_again()
        command = commands.call("duplicates", *arguments, samples=rows) + ".keep"
    likeness = f"has a similarity of {found.threshold:g} or more to"
    likeness = "is the same as" if found.threshold == 1 else likeness
    text = f"Each {likeness} an earlier sample. That leaves {len(found.keep):,}."
    return Action(
        f"Drop {count(found.redundant, 'near-duplicate')}",
        f"{text} {spared_sentence(overview)}".strip(),
        command,
        DUPLICATES,
    )


def _check_labels(
    overview: Overview, commands: Commands, threshold: str | None, labels: str | None
) -> Action | None:
    if not has_conflicts(overview, labels):
        return None
    conflicts = overview.duplicates.conflicts
    flags, arguments = _threshold(threshold)
    argument = f"labels={labels!r}" if labels else "labels=labels"
    return Action(
        f"Check the labels of {count(len(np.unique(conflicts)), 'sample')}",
        f"They form {count(len(conflicts), 'pair')} of near-duplicates whose labels differ.",
        (labels and commands.command("dedup", *flags, "--labels", labels))
        or commands.call("duplicates", *arguments, argument) + ".conflicts",
        CONFLICTS,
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
    text = (
        "They are far rarer than the rest: the most novel samples, or junk. This lists their rows:"
    )
    if size == 1:
        text = "It is far rarer than the rest: the most novel sample, or junk. This lists its row:"
    return Action(
        f"Look at {count(size, 'outlier')}",
        text,
        command or f"{call}.argsort()[-{size}:]",
        "Outliers",
    )


def _grow_groups(overview: Overview, commands: Commands) -> Action | None:
    sizes = {label: len(rows) for label, rows in overview.members.items()}
    median = math.ceil(np.median(list(sizes.values()))) if sizes else 0
    least = min(_SMALL * median, median - _CLEARLY * math.sqrt(median))
    small = sorted((label for label in sizes if sizes[label] < least), key=sizes.__getitem__)
    if not small:
        return None
    named = ", ".join(
        f"“{shortened(str(label), 40)}” ({sizes[label]:,})" for label in small[:_NAMED]
    )
    missing = sum(median - sizes[label] for label in small)
    return Action(
        f"Collect {count(missing, 'sample')} for {count(len(small), 'small group')}",
        f"If the groups should be of one size, that brings them to the median of {median:,}. "
        f"The smallest: {named}. From a file of NEW candidates for them, this picks what is not "
        "covered yet:",
        _pick_more(commands, missing, "coverage"),
        "Groups",
    )


def _grow_clusters(overview: Overview, commands: Commands) -> Action | None:
    thin, words = list(overview.thin), overview.clusters.keywords
    if not thin:
        return None
    named = [
        f"{cluster} ({', '.join(words[cluster][:3])})" if words and words[cluster] else str(cluster)
        for cluster in thin
    ]
    size = int(np.isin(overview.clusters.labels, thin).sum())
    return Action(
        f"Collect more like {'clusters' if len(thin) > 1 else 'cluster'} {', '.join(named)}",
        f"The {count(size, 'sample')} there are unlike each other, and up to "
        f"{overview.thin[thin[0]]:.1f} times as rare as the typical one, so more of them raise the "
        f"score most, unless they are junk. {_FROM_NEW} those that add most:",
        _pick_more(commands, size, "vendi"),
        "Clusters",
    )


def _keep_collecting(overview: Overview, commands: Commands) -> Action | None:
    curve = overview.saturation
    if curve is None:
        return None
    size, _, low, high = forecasts(curve)[0]
    if curve.drifts:
        title = "Check the order before you stop collecting: the samples drift"
    elif curve.new_share < MOSTLY_NEW:
        title = "Find a new source: this one mostly repeats itself"
    elif is_flat(curve):
        title = f"Expect new samples: {curve.new_share:.0%} are, though the score is flat"
    else:
        title = f"Keep collecting: {size // 2:,} more samples would add diversity"
    return Action(
        title,
        f"{saturation_sentence(curve)} The score of {size:,} samples would be "
        f"{rounded(low)} to {rounded(high)}.",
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


def unused(stem: str, suffix: str) -> str:
    name, number = stem + suffix, 1
    while os.path.lexists(name):
        number += 1
        name = f"{stem}-{number}{suffix}"
    return name


def _paths(view: View | None) -> list[str] | None:
    if view is None or view.taken is not None:
        return None
    sources = view.files.paths
    is_by_function = view.model is not None and callable(view.model["model"])
    if is_by_function or any(hasattr(source, "table") for source in sources):
        return None
    if len(sources) > _MOST_PATHS or "-" in sources:
        return ["INPUT"]
    return list(map(_word, sources))


def _word(path: str) -> str:
    """A URL would not open without its secret, which the reader must fill in."""
    if whole(path) != path:
        return "URL_OF_" + os.path.basename(file_name(path))
    return f"./{path}" if path.startswith("-") else name_of(path)


def _reading_words(view: View, given: list[str], is_same_input: bool) -> Iterator[str]:
    options, model, contents = view.options, view.model, view.samples()
    # A column that the report's own options named is no sample in this command either.
    named = [name for name in options.beside if name not in given]
    values = {
        "--column": options.columns,
        "--exclude": [*options.exclude, *(() if contents.kind.has_items else named)],
        "--kind": [options.kind and options.kind.name],
        "--role": options.roles,
        "--encoding": [options.encoding],
        "--decimal": [options.decimal],
        "--sheet": [options.sheet],
        "--orient": [options.orient],
    }
    if contents.kind.is_string and named and not options.columns and not options.embeddings:
        values["--column"] = contents.use.used
    made_by = contents.embedding["model"] if contents.embedding else None
    if options.embeddings and is_same_input:
        values["--embeddings"] = [_word(options.embeddings)]
    elif (model or options.embeddings) and not contents.kind.is_fingerprinted:
        values["--embed"] = [(model and model["model"]) or made_by or "MODEL"]
        values["--revision"] = [model and model["revision"]]
    for flag, some in values.items():
        for value in filter(None, some):
            yield from (flag, value)
    if options.header is not None:
        yield "--header" if options.header else "--no-header"
    if options.skip_bad:
        yield "--skip-bad"


def _kernel_words(kernel: KernelLike) -> list[str] | None:
    if kernel is None or isinstance(kernel, str):
        return ["--kernel", kernel] if kernel else []
    if not isinstance(kernel, Kernel) or type(NAMED.get(kernel.name)) is not type(kernel):
        return None
    words, defaults = ["--kernel", kernel.name], vars(NAMED[kernel.name])
    for name, value in vars(kernel).items():
        if value == defaults.get(name):
            continue
        if name not in _KERNEL_OPTIONS:
            return None
        words.append("--" + name.replace("_", "-"))
        if value is not True:
            words.append(str(value))
    return words
