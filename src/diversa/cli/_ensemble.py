"""``diversa ensemble``."""

import math
import os
import warnings
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import typer

import diversa as dv
from diversa import ensemble as ensembles
from diversa._core._display import count, tables_of
from diversa._core._errors import InputError, for_command
from diversa.cli import _options, _output
from diversa.cli._options import FileOptions
from diversa.ensemble import Certificate, CrossValidation, Decomposition, Predictions
from diversa.ensemble.files._predictions import COMBINED_SUFFIXES, WEIGHTS_SUFFIXES
from diversa.ensemble.losses import LOSSES
from diversa.ensemble.weights._metrics import METRICS
from diversa.storage._atomic import check_destination

if TYPE_CHECKING:
    from diversa.pages._page import Page

_weights_option = partial(typer.Option, rich_help_panel="Weights and output")
_untidy_option = partial(typer.Option, rich_help_panel="Untidy predictions")
_certificate_option = partial(typer.Option, rich_help_panel="Certificate")


@dataclass(frozen=True)
class EnsembleOptions:
    loss: Annotated[
        Literal[*LOSSES] | None,  # type: ignore[valid-type]
        typer.Option(
            help="The loss, which also decides how the members are combined. By default it is "
            "inferred from the predictions."
        ),
    ] = None
    tight: Annotated[
        bool, typer.Option("--tight", help="Use the tighter form of diversity for cross-entropy.")
    ] = False
    classes: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,...",
            help="The names of the classes in order, if the files do not name them.",
        ),
    ] = None
    fit_weights: Annotated[
        bool, _weights_option("--fit-weights", help="Fit a weight per member.")
    ] = False
    prune: Annotated[
        int | None,
        _weights_option(metavar="K", help="Keep at most K members, and fit their weights."),
    ] = None
    metric: Annotated[
        Literal[*METRICS] | None,  # type: ignore[valid-type]
        _weights_option(help="Fit the weights for this metric."),
    ] = None
    groups: Annotated[
        str | None,
        _weights_option(
            metavar="COLUMN",
            help="The column that has each sample's group, such as its customer. Cross-validation "
            "keeps a group in one fold.",
        ),
    ] = None
    weights: Annotated[
        str | None,
        _weights_option(metavar="FILE", help="Use the weights that an earlier run saved with -o."),
    ] = None
    apply: Annotated[
        list[str] | None,
        _weights_option(
            metavar="FILES...",
            help="The members' predictions on new samples, to combine and write to -o.",
        ),
    ] = None
    as_labels: Annotated[
        bool,
        _weights_option(
            "--as-labels", help="Write the likeliest class in place of the probabilities."
        ),
    ] = False
    sample_weight: Annotated[
        str | None,
        _untidy_option(metavar="COLUMN", help="The column that has a weight for each sample."),
    ] = None
    ties: Annotated[
        Literal["smallest", "split"],
        _untidy_option(
            help="Whether a tied vote goes to the smallest label, or is split equally among the "
            "tied labels."
        ),
    ] = "smallest"
    abstain: Annotated[
        str | None,
        _untidy_option(
            metavar="VALUE",
            help="The value that means that a member did not vote. An empty cell then means that "
            "too.",
        ),
    ] = None
    held_out: Annotated[
        bool,
        _certificate_option(
            "--held-out",
            help="State that no member was trained or tuned on these samples, which a certificate "
            "needs.",
        ),
    ] = False
    mask: Annotated[
        str | None,
        _certificate_option(
            metavar="FILE",
            help="A file laid out like the predictions, which is true where the member did not "
            "train on the sample.",
        ),
    ] = None
    delta: Annotated[
        float, _certificate_option(help="The chance that the certificate is wrong.")
    ] = 0.05
    value_range: Annotated[
        tuple[float, float] | None,
        _certificate_option(
            metavar="LOW HIGH",
            help="A range that holds every possible target and prediction. A certificate for "
            "squared loss needs it.",
        ),
    ] = None
    floor: Annotated[
        float | None,
        _certificate_option(
            help="Smooth the probabilities so that none is under this. A certificate for "
            "cross-entropy needs it, and it keeps a member's loss finite."
        ),
    ] = None
    label_column: Annotated[
        list[str] | None,
        _options.file_option(
            metavar="NAME",
            help="The column of the labels file to use. Repeat it for several outputs.",
        ),
    ] = None

    @property
    def fits_all(self) -> bool:
        """A metric asks for that, unless it is for pruning or goes with saved weights."""
        return self.fit_weights or bool(self.metric and self.prune is None and not self.weights)

    @property
    def reweighted(self) -> bool:
        return self.fits_all or self.prune is not None

    def check(self, predictions: list[str], labels: str | None, output: str | None) -> None:
        """Refuse options that would do nothing, or that contradict each other."""
        if labels is None:
            self._check_without_labels(predictions, output)
        elif not predictions:
            raise InputError("there are no predictions. Name their files before the options.")
        elif output and not (self.reweighted or self.apply):
            raise InputError("-o saves fitted weights. Add --fit-weights or --prune, or --apply.")
        elif self.as_labels and not self.apply:
            raise InputError("--as-labels is for the output of --apply. Add that, or drop it.")
        if self.apply and not output:
            raise InputError("--apply writes the combined predictions. Name their file with -o.")
        if self.weights and self.reweighted:
            raise InputError("--weights gives the weights. Drop it, or --fit-weights and --prune.")
        if self.groups and not self.reweighted:
            raise InputError("--groups is for judging fitted weights. Add --fit-weights.")

    def _check_without_labels(self, predictions: list[str], output: str | None) -> None:
        needs_labels = self.reweighted or self.held_out or self.mask or self.sample_weight
        if needs_labels or self.ties != "smallest" or not output or (predictions and self.apply):
            raise InputError(
                "--labels is missing. Without it, the command can only combine one set of "
                "predictions into -o, with equal weights or with --weights."
            )
        if not (predictions or self.apply):
            raise InputError("there are no predictions. Name their files before the options.")


class Explained(NamedTuple):
    """What the command found out about an ensemble."""

    name: str
    data: Predictions
    #: The predictions of --apply.
    new: Predictions | None
    parts: Decomposition
    #: The floor that the decomposition's probabilities were smoothed to, if any.
    floor: float | None
    weights: list[float] | None
    validation: CrossValidation | None
    certificate: Certificate | None
    notes: list[str]

    @property
    def result(self) -> dict[str, Any]:
        """For the JSON."""
        result: dict[str, Any] = {"n_samples": len(self.data.y), "members": self.data.members}
        result |= self.parts.to_dict()
        if self.weights is not None:
            result["weights"] = self.weights
        if self.validation is not None:
            result["comparison"] = self.validation.to_dict()
            result["cross_validation"] = result["comparison"]["scores"]
        if self.certificate is not None:
            result["certificate"] = self.certificate.to_dict()
        return result

    def print(self) -> None:
        members = count(len(self.data.members), "member")
        title = LOSSES[self.parts.loss].title
        has_saved_weights = self.weights is not None and self.validation is None
        weighting = "with the saved weights" if has_saved_weights else "of equal weight"
        _output.say(f"{members} {weighting}, {len(self.data.y):,} samples, {title}")
        _output.say()
        tables = tables_of(self.parts, self.weights)
        if self.validation is not None:
            tables += tables_of(self.validation)
        _output.print_tables([table._replace(caption="") for table in tables])
        if self.validation is not None:
            _output.say()
            _output.say(self.validation.verdict)
        if self.certificate is None:
            return
        _output.say()
        if self.weights is not None:
            _output.say("For the weights above:")
        for line in str(self.certificate).splitlines():
            _output.say(line)

    def page(self) -> "Page":
        from diversa.pages._ensemble import decomposition_page

        return decomposition_page(
            self.parts,
            self.name,
            data=self.data,
            floor=self.floor,
            weights=self.weights,
            validation=self.validation,
            certificate=self.certificate,
            notes=self.notes,
        )


def ensemble(
    settings: EnsembleOptions,
    files: FileOptions,
    predictions: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PREDICTIONS",
            help="The members' predictions: a file per member, a table with a column per "
            "member, or one array of members x samples (x classes).",
            show_default=False,
        ),
    ] = None,
    labels: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|COLUMN",
            help="The true labels or targets. Without them, the predictions are only combined.",
        ),
    ] = None,
    output: Annotated[
        str | None,
        _weights_option(
            "--output",
            "-o",
            metavar="FILE",
            help="Save the combined predictions of --apply, as .csv, .tsv, .parquet or .npy. "
            "Without --apply, save the weights, as .csv, .tsv, .json or .npy.",
        ),
    ] = None,
    report: _options.Report = None,
    as_json: _options.Json = False,
) -> None:
    """Explain an ensemble, fit its weights for your metric, and combine its predictions."""
    sources, new_sources = predictions or [], settings.apply or []
    with _output.running():
        settings.check(sources, labels, output)
        inputs = [*sources, *new_sources, labels or "", settings.mask or "", settings.weights or ""]
        _options.check_page(report, inputs, "--report")
        if output is not None:
            saves_weights = labels is not None and not new_sources
            suffixes = WEIGHTS_SUFFIXES if saves_weights else COMBINED_SUFFIXES
            check_destination(output, inputs, suffixes)
        if labels is None:
            if report:
                raise InputError("--report needs the true labels. Add --labels, or drop it.")
            explanation = None
            result, notes = _only_combined(sources or new_sources, files, settings, str(output))
        else:
            explanation = explained(sources, labels, files, settings)
            result, notes = explanation.result, list(explanation.notes)
            if explanation.new is not None:
                loss, weights = explanation.parts.loss, explanation.weights
                notes += _written(explanation.new, loss, weights, settings, str(output))
            elif output is not None:
                explanation.data.write_weights(explanation.weights, output)
                notes.append(f"saved the weights to {output}")
            if report:
                dv.Report(explanation.page()).save(report)
                notes.append(f"wrote {report}")
    _output.notes(notes)
    if as_json:
        _output.print_json(result)
    elif explanation is not None:
        explanation.print()
    else:
        rows = zip(result["members"], map("{:.4f}".format, result["weights"]), strict=True)
        _output.print_table(["member", "weight"], rows)


def explained(
    predictions: list[str], labels: str, files: FileOptions, settings: EnsembleOptions
) -> Explained:
    data = ensembles.read(
        predictions,
        labels=labels,
        label_column=settings.label_column,
        mask=settings.mask,
        sample_weight=settings.sample_weight,
        groups=settings.groups,
        **_reading_options(files, settings),
    )
    if settings.held_out and data.has_training_rows:
        raise InputError("some rows are marked as train, against --held-out. Remove them.")
    new = None
    if settings.apply:  # before the long work, which a missing member would waste
        new = ensembles.read(settings.apply, like=data, **_reading_options(files, settings))
    notes = data.notes + ([] if new is None else new.notes)
    loss = _loss(data, settings, notes)
    if data.mask is not None and not data.mask.all():
        notes.append(
            "the decomposition includes samples that members trained on, so it is optimistic"
        )
    weights = data.read_weights(settings.weights).tolist() if settings.weights else None
    parts, floor = _decomposed(data, loss, weights, settings)
    if floor is not None:
        notes.append(f"the decomposition is of probabilities smoothed to the floor of {floor:g}")
    validation = certificate = None
    if settings.reweighted:
        k = len(data.members) if settings.prune is None else settings.prune
        weights = ensembles.prune(data, k=k, loss=loss, metric=settings.metric).tolist()
        validation = ensembles.cross_validate(
            data, loss=loss, metric=settings.metric, k=settings.prune, fit_weights=settings.fits_all
        )
    if obstacle := _obstacle_to_certificate(loss, settings):
        notes.append(for_command(obstacle))
    else:
        certificate = ensembles.certify(
            data,
            loss=loss,
            weights=weights,
            delta=settings.delta,
            fixed_weights=weights is None and settings.ties == "smallest",
            value_range=settings.value_range,
            floor=settings.floor,
        )
    name = os.path.basename(predictions[0])
    if len(predictions) > 1:
        name += f" and {len(predictions) - 1:,} more"
    return Explained(name, data, new, parts, floor, weights, validation, certificate, notes)


def _only_combined(
    sources: list[str], files: FileOptions, settings: EnsembleOptions, output: str
) -> tuple[dict[str, Any], list[str]]:
    data = ensembles.read(sources, **_reading_options(files, settings))
    notes, m = list(data.notes), len(data.members)
    loss = _loss(data, settings, notes)
    weights = data.read_weights(settings.weights).tolist() if settings.weights else [1 / m] * m
    notes += _written(data, loss, weights, settings, output)
    n = len(data.by_member[data.members[0]])
    return {"n_samples": n, "members": data.members, "loss": loss, "weights": weights}, notes


def _written(
    new: Predictions, loss: str, weights: Any, settings: EnsembleOptions, output: str
) -> list[str]:
    combined = ensembles.combine(new, loss=loss, weights=weights)
    new.write(combined, output, as_labels=settings.as_labels)
    kind: str = LOSSES[loss].combines
    if kind == "votes" or settings.as_labels:
        kind = "labels"
    hint = ". For labels, add --as-labels" if kind == "probabilities" else ""
    return [f"wrote the combined {kind} of {len(combined):,} samples to {output}{hint}"]


def _reading_options(files: FileOptions, settings: EnsembleOptions) -> dict[str, Any]:
    classes = [name.strip() for name in settings.classes.split(",")] if settings.classes else None
    return {"classes": classes, "abstain": settings.abstain, **asdict(files)}


def _loss(data: Predictions, settings: EnsembleOptions, notes: list[str]) -> str:
    if settings.loss is not None:
        return str(settings.loss)
    loss, reason = data.infer_loss(settings.metric)
    notes.append(f"the loss is taken to be {loss}, since {reason}. To change it, pass --loss")
    return loss


def _decomposed(
    data: Predictions, loss: str, weights: Any, settings: EnsembleOptions
) -> tuple[Decomposition, float | None]:
    """The floor is for the certificate, and for a decomposition that is infinite without it."""
    decompose = partial(
        ensembles.decompose,
        data,
        loss=loss,
        weights=weights,
        tight=settings.tight,
        ties=settings.ties,
    )
    with warnings.catch_warnings():
        if settings.floor is not None:
            warnings.simplefilter("ignore", RuntimeWarning)
        parts = decompose()
    if settings.floor is None or math.inf not in parts.member_losses:
        return parts, None
    return decompose(floor=settings.floor), settings.floor


def _obstacle_to_certificate(loss: str, settings: EnsembleOptions) -> str | None:
    for flag in ("sample_weight", "abstain", "groups"):
        if getattr(settings, flag) is not None:
            return f"no certificate: none covers --{flag.replace('_', '-')}"
    if not settings.held_out and settings.mask is None:
        return "no certificate: pass --held-out if no member trained on these samples, or a --mask"
    limit = LOSSES[loss].limit
    if limit is not None and getattr(settings, limit.option) is None:
        return limit.request
    return None
