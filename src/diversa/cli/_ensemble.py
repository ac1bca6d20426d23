"""``diversa ensemble``."""

import math
import os
import warnings
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
import typer

import diversa as dv
from diversa import ensemble as ensembles
from diversa._core._display import count, figure, tables_of
from diversa._core._errors import InputError, for_command
from diversa.cli import _options, _output
from diversa.cli._ensemble_options import EnsembleOptions, weights_option
from diversa.cli._options import FileOptions
from diversa.ensemble import (
    Certificate,
    Combiner,
    CrossValidation,
    Decomposition,
    Predictions,
    losses,
)
from diversa.ensemble._choice import MEANS
from diversa.ensemble._combiner import findings_in_words, predictor_of
from diversa.ensemble._fit import fitted, of_weights, score_on
from diversa.ensemble._predictor import Predictor
from diversa.ensemble.files._arguments import gathered, unpacked
from diversa.ensemble.files._predictions import COMBINED_SUFFIXES, with_output
from diversa.ensemble.files._weights import WEIGHTS_SUFFIXES, is_combiner, load_costs, load_weights
from diversa.ensemble.inputs._reversal import check_class_order
from diversa.ensemble.losses import LOSSES
from diversa.storage._atomic import check_destination

if TYPE_CHECKING:
    from diversa.pages._page import Page

# The share of the samples that a fit keeps back for a certificate.
_HOLDOUT = 0.5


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
    #: What --metric fitted, or what --weights opened, with its metric's name and value here.
    combiner: Combiner | None = None
    saved: tuple[Combiner, str, float] | None = None

    @property
    def result(self) -> dict[str, Any]:
        """For the JSON."""
        result: dict[str, Any] = {"n_samples": len(self.parts.sample_diversity)}
        result |= {"members": self.data.members} | self.parts.to_dict()
        if self.combiner is not None:
            whole = self.combiner.to_dict()
            result |= {key: whole[key] for key in ("choice", "metric", "verdict", "panels")}
        if self.saved is not None:
            result |= {
                "choice": self.saved[0].choice,
                "metric": self.saved[1],
                "score": self.saved[2],
            }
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
        samples = len(self.parts.sample_diversity)
        _output.say(f"{members} {weighting}, {samples:,} samples, {title}")
        _output.say()
        tables, lines = tables_of(self.parts, self.weights), []
        if self.combiner is not None:
            tables, lines = [tables[0], *tables_of(self.combiner)], findings_in_words(self.combiner)
        elif self.validation is not None:
            tables, lines = tables + tables_of(self.validation), [self.validation.verdict]
        if self.saved is not None:
            lines = [_score_sentence(*self.saved[1:])]
        if self.certificate is not None:
            lines += [""] if lines else []
            lines += [] if self.weights is None else ["For the weights above:"]
            lines += str(self.certificate).splitlines()
        _output.print_tables([table._replace(caption="") for table in tables])
        for line in ["", *lines] if lines else ():
            _output.say(line)

    def page(self) -> "Page":
        from diversa.pages._ensemble import decomposition_page

        page = decomposition_page(
            self.parts,
            self.name,
            data=self.data,
            floor=self.floor,
            weights=self.weights,
            validation=None if self.combiner else self.validation,
            certificate=None if self.combiner and self.combiner.certificate else self.certificate,
            combiner=self.combiner,
            notes=self.notes,
        )
        return page._replace(finding=_score_sentence(*self.saved[1:])) if self.saved else page


def _score_sentence(metric: str, score: float) -> str:
    return f"On these samples, the saved fit's {metric} is {figure(score)}."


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
        weights_option(
            "--output",
            "-o",
            metavar="FILE",
            help="Save the combined predictions of --apply, as .csv, .tsv, .parquet or .npy. "
            "Without --apply, save the fit as .json, or just weights as .csv, .tsv or .npy.",
        ),
    ] = None,
    report: _options.Report = None,
    as_json: _options.Json = False,
) -> None:
    """Explain an ensemble, find the best way to combine it for your metric, and apply that."""
    sources, new_sources = predictions or [], settings.apply or []
    with _output.running():
        settings.check(sources, labels, output)
        beside = (labels, settings.mask, settings.weights, settings.costs)
        inputs = [*sources, *new_sources, *(path or "" for path in beside)]
        _options.check_page(report, inputs, "--report")
        saves_fit = output is not None and labels is not None and not new_sources
        if output is not None:
            check_destination(output, inputs, WEIGHTS_SUFFIXES if saves_fit else COMBINED_SUFFIXES)
        if labels is None:
            if report:
                raise InputError("--report needs the true labels. Add --labels, or drop it.")
            explanation = None
            result, notes = _only_combined(sources or new_sources, files, settings, str(output))
        else:
            is_table = saves_fit and Path(str(output)).suffix.lower() != ".json"
            explanation = explained(sources, labels, files, settings, only_weights=is_table)
            result, notes = explanation.result, list(explanation.notes)
            if output is not None:
                notes.append(_saved(explanation, settings, output, is_table))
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
    predictions: list[str],
    labels: str,
    files: FileOptions,
    settings: EnsembleOptions,
    *,
    only_weights: bool = False,
) -> Explained:
    saved = _saved_combiner(settings)
    data = ensembles.read(
        predictions,
        labels=labels,
        label_column=settings.label_column,
        like=saved,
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
    loss = _loss(data, settings, saved, notes)
    if LOSSES[loss].combines == "probabilities" and not settings.fits_combiner:  # a fit checks it
        check_class_order(unpacked(data).checked(loss)[1])
    if data.mask is not None and not data.mask.all():
        notes.append(
            "the decomposition includes samples that members trained on, so it is optimistic"
        )
    is_mean = saved is None or saved.choice in MEANS
    weights = data.read_weights(settings.weights).tolist() if settings.weights and is_mean else None
    parts, floor = _decomposed(data, loss, weights, settings)
    if floor is not None:
        notes.append(f"the decomposition is of probabilities smoothed to the floor of {floor:.3g}")
    combiner = validation = certificate = None
    if settings.fits_combiner:
        combiner = _fitted(data, loss, settings, only_weights, notes)
        weights, validation = combiner.weights.tolist(), combiner.validation
        certificate, is_mean = combiner.certificate, combiner.choice in MEANS
    elif settings.fits_weights:
        options: dict[str, Any] = {"loss": loss, "metric": settings.metric}
        k = len(data.members) if settings.prune is None else settings.prune
        weights = ensembles.prune(data, k=k, **options).tolist()
        validation = ensembles.cross_validate(
            data, k=settings.prune, fit_weights=settings.fit_weights, **options
        )
    if certificate is None and (
        obstacle := _obstacle_to_certificate(data, loss, settings, is_mean)
    ):
        notes.append(for_command(obstacle))
    elif certificate is None:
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
    scored = (saved, *score_on(saved, data)) if saved else None
    return Explained(
        name, data, new, parts, floor, weights, validation, certificate, notes, combiner, scored
    )


def _fitted(
    data: Predictions, loss: str, settings: EnsembleOptions, only_weights: bool, notes: list[str]
) -> Combiner:
    if only_weights:
        notes.append(
            "a table of weights cannot hold a pool or a decision, so none was tried. For those, "
            "save to a .json file"
        )
    # The bounds for all weights take a mask or a limit on the loss, and cover just a mean.
    has_limit = settings.value_range is not None or settings.floor is not None
    certifies_mean = data.mask is not None or (settings.held_out and has_limit)
    is_countable = loss != "squared" and data.sample_weight is None
    return fitted(
        gathered(data, None),
        data,
        loss=loss,
        metric=settings.metric,
        costs=settings.costs and load_costs(settings.costs),
        budget=settings.budget,
        holdout=_HOLDOUT if settings.held_out and is_countable and not certifies_mean else None,
        delta=settings.delta,
        only_weights=only_weights or certifies_mean,
    )


def _saved_combiner(settings: EnsembleOptions) -> Combiner | None:
    if not (settings.weights and is_combiner(settings.weights)):
        return None
    saved = ensembles.load(settings.weights)
    if settings.loss not in (None, saved.loss):
        raise InputError(f"{settings.weights} was fitted with the loss {saved.loss}. Drop --loss.")
    return saved


def _saved(found: Explained, settings: EnsembleOptions, output: str, is_table: bool) -> str:
    """Write -o, and give the note on it."""
    loss, combiner = found.parts.loss, found.saved[0] if found.saved else found.combiner
    if found.new is not None:
        predictor = (
            predictor_of(combiner) if combiner else of_weights(found.data, loss, found.weights)
        )
        return _written(found.new, predictor, settings, output)
    if combiner is None or is_table:
        found.data.write_weights(found.weights, output, loss=loss)
        return f"saved the weights to {output}"
    combiner.save(output)
    return f"saved the fit to {output}"


def _only_combined(
    sources: list[str], files: FileOptions, settings: EnsembleOptions, output: str
) -> tuple[dict[str, Any], list[str]]:
    saved = _saved_combiner(settings)
    data = ensembles.read(sources, like=saved, **_reading_options(files, settings))
    notes, members = list(data.notes), saved.members if saved else data.members
    loss = _loss(data, settings, saved, notes)
    if saved is not None:
        predictor = predictor_of(saved)
    else:
        weights = data.read_weights(settings.weights) if settings.weights else None
        if settings.weights and (heading := load_weights(settings.weights).about.get("output")):
            data = with_output(data, heading)
        predictor = of_weights(data, loss, weights)
    notes.append(_written(data, predictor, settings, output))
    result = {"n_samples": len(data.by_member[data.members[0]]), "members": members, "loss": loss}
    return result | {"weights": predictor.blend.weights.tolist()}, notes


def _written(new: Predictions, predictor: Predictor, settings: EnsembleOptions, output: str) -> str:
    kind: str = LOSSES[predictor.loss].combines
    combined = (predictor.probabilities if kind == "probabilities" else predictor.predict)(new)
    new.write(combined, output, as_labels=settings.as_labels and kind != "votes")
    if kind == "votes" or settings.as_labels:
        kind = "labels"
    note = f"wrote the combined {kind} of {len(combined):,} samples to {output}"
    if kind == "probabilities" and predictor.blend.offsets is not None:
        note += ", shifted so that the likeliest class is the best for the metric"
    return note + (". For labels, add --as-labels" if kind == "probabilities" else "")


def _reading_options(files: FileOptions, settings: EnsembleOptions) -> dict[str, Any]:
    classes = [name.strip() for name in settings.classes.split(",")] if settings.classes else None
    return {"classes": classes, "abstain": settings.abstain, **asdict(files)}


def _loss(
    data: Predictions, settings: EnsembleOptions, saved: Combiner | None, notes: list[str]
) -> str:
    if settings.loss is not None or saved is not None:
        return saved.loss if saved else str(settings.loss)
    if settings.weights and (loss := load_weights(settings.weights).about.get("loss")):
        return losses.named(loss).name
    loss, reason = data.infer_loss(settings.metric)
    notes.append(f"the loss is taken to be {loss}, since {reason}. To change it, pass --loss")
    return loss


def _decomposed(
    data: Predictions, loss: str, weights: Any, settings: EnsembleOptions
) -> tuple[Decomposition, float | None]:
    """The floor is for a decomposition that is infinite without it. Log loss has one of its own."""
    floor = settings.floor
    if floor is None and settings.metric == "log_loss" and loss == "cross_entropy":
        floor = float(np.finfo(np.result_type(*data.by_member.values(), 0.0)).eps)
    decompose = partial(
        ensembles.decompose,
        data,
        loss=loss,
        weights=weights,
        tight=settings.tight,
        ties=settings.ties,
    )
    with warnings.catch_warnings():
        if floor is not None:
            warnings.simplefilter("ignore", RuntimeWarning)
        if settings.fits_combiner:  # whose ties go to the better members
            warnings.filterwarnings("ignore", "the vote is tied")
        parts = decompose()
    if floor is None or math.inf not in parts.member_losses:
        return parts, None
    return decompose(floor=floor), floor


def _obstacle_to_certificate(
    data: Predictions, loss: str, settings: EnsembleOptions, is_mean: bool
) -> str | None:
    if data.sample_weight is not None or data.groups is not None:
        return "no certificate: this one needs independent samples of equal weight"
    if not settings.held_out and settings.mask is None:
        return "no certificate: pass --held-out if no member trained on these samples, or a --mask"
    limit = LOSSES[loss].limit
    if limit is not None and getattr(settings, limit.option) is None:
        return limit.request
    return None if is_mean else "no certificate: a saved pool or decision has only its own"
