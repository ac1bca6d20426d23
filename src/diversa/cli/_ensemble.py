"""``diversa ensemble``."""

from contextlib import ExitStack
from typing import Annotated, Any, Literal

import typer

from diversa import _checks
from diversa._errors import InputError
from diversa.cli import _ensemble_report, _options, _output
from diversa.ensemble import _losses, _panel
from diversa.ensemble._certificate import Terms, certificate
from diversa.ensemble._decomposition import decomposition
from diversa.ensemble._inference import infer_loss
from diversa.ensemble._validation import FOLDS, cross_validate
from diversa.ensemble._weights import best_weights
from diversa.io._atomic import check_destination
from diversa.io._predictions import read_predictions
from diversa.io._reading import Options
from diversa.io._weights_file import SUFFIXES, save_weights

_WEIGHTS, _CERTIFICATE = "Weights", "Certificate"


def ensemble(
    predictions: Annotated[
        list[str],
        typer.Argument(
            metavar="PREDICTIONS...",
            help="One array of members x samples [x classes], a table with a column per member, "
            "or a file per member.",
        ),
    ],
    labels: Annotated[
        str,
        typer.Option(metavar="FILE|COLUMN", help="The true labels or targets.", show_default=False),
    ],
    loss: Annotated[
        Literal["squared", "cross_entropy", "zero_one"] | None,
        typer.Option(help="Inferred from the data by default."),
    ] = None,
    tight: Annotated[
        bool, typer.Option("--tight", help="For cross-entropy: the tighter form of diversity.")
    ] = False,
    classes: Annotated[
        str | None,
        typer.Option(metavar="A,B,...", help="The classes in order, where the files do not say."),
    ] = None,
    as_json: _options.Json = False,
    fit_weights: Annotated[
        bool,
        typer.Option("--fit-weights", help="Fit a weight per member.", rich_help_panel=_WEIGHTS),
    ] = False,
    prune: Annotated[
        int | None,
        typer.Option(
            metavar="K", help="Keep K members, and weight them.", rich_help_panel=_WEIGHTS
        ),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Save the weights, as .csv, .tsv, .json or .npy.",
            rich_help_panel=_WEIGHTS,
        ),
    ] = None,
    held_out: Annotated[
        bool,
        typer.Option(
            "--held-out",
            help="State that no member was trained or tuned on these samples.",
            rich_help_panel=_CERTIFICATE,
        ),
    ] = False,
    mask: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Per member and sample: true where the member did not train on it.",
            rich_help_panel=_CERTIFICATE,
        ),
    ] = None,
    delta: Annotated[
        float, typer.Option(help="The chance that it is wrong.", rich_help_panel=_CERTIFICATE)
    ] = 0.05,
    value_range: Annotated[
        tuple[float, float] | None,
        typer.Option(
            metavar="LOW HIGH",
            help="For squared loss: what targets and predictions never leave.",
            rich_help_panel=_CERTIFICATE,
        ),
    ] = None,
    floor: Annotated[
        float | None,
        typer.Option(
            help="For cross-entropy: smooth probabilities to this floor.",
            rich_help_panel=_CERTIFICATE,
        ),
    ] = None,
    column: _options.Columns = None,
    exclude: _options.Exclude = None,
    label_column: _options.LabelColumns = None,
    header: _options.Header = None,
    decimal: _options.Decimal = None,
    sheet: _options.Sheet = None,
    orient: _options.Orient = None,
) -> None:
    """Explain an ensemble: its gain from diversity, its redundant members, and its best weights."""
    options = Options(
        tuple(column or ()), tuple(exclude or ()), None, header, decimal, sheet, orient
    )
    reweighted = fit_weights or prune is not None
    with _output.running(), ExitStack() as cleanup:
        if output is not None:
            if not reweighted:
                raise InputError("-o saves fitted weights. Add --fit-weights or --prune.")
            check_destination(output, [*predictions, labels, mask or ""], SUFFIXES)
        names = [name.strip() for name in classes.split(",")] if classes else []
        given = read_predictions(
            predictions, labels, label_column or (), names, mask, options, cleanup
        )
        if held_out and given.has_training_rows:
            raise InputError("some rows are marked as train, against --held-out. Remove them.")
        chosen, reason = (loss, None) if loss else infer_loss(given.members, given.y)
        rule, panel = (
            _losses.named(chosen),
            _panel.checked(given.members, given.y, chosen, given.classes),
        )
        weights, masks = panel.weights(None), panel.mask(given.mask)
        result: dict[str, Any] = {"n_samples": panel.members.n, "members": list(given.members)}
        result |= decomposition(panel, rule, weights, tight).to_dict()
        if reweighted:
            evidence = rule.all_evidence(panel)
            weights = best_weights(rule, evidence, masks, prune)
            losses = cross_validate(rule, evidence, masks, fit=fit_weights, keep=prune)
            result["weights"] = weights.tolist()
            result["cross_validation"] = {name: _checks.for_json(x) for name, x in losses.items()}
        guarantee, lacking = (
            None,
            _lacking(chosen, held_out or mask is not None, value_range, floor),
        )
        if lacking is None:
            terms = Terms(delta, not reweighted, value_range, floor)
            guarantee = certificate(panel, rule, weights, masks, terms)
            result["certificate"] = guarantee.to_dict()
        if output is not None:
            save_weights(output, dict(zip(given.members, result["weights"], strict=True)))
    _output.report_readings(given.readings)
    if reason:
        _output.note(f"the loss is taken to be {chosen}, since {reason}. To change it, pass --loss")
    if masks is not None and not masks.all():
        _output.note(
            "the decomposition includes samples that members trained on, so it is optimistic"
        )
    if as_json:
        _output.print_json(result)
    else:
        _ensemble_report.print_report(result, guarantee, FOLDS, prune)
    for remark in filter(None, [lacking, output and f"saved the weights to {output}"]):
        _output.note(remark)


def _lacking(loss: str, held_out: bool, value_range: Any, floor: Any) -> str | None:
    """Why there is no certificate, if there is none."""
    if not held_out:
        return "no certificate: pass --held-out if no member trained on these samples, or a --mask"
    if loss == "squared" and value_range is None:
        return "no certificate: squared loss is unbounded, so state a --value-range LOW HIGH"
    if loss == "cross_entropy" and floor is None:
        return "no certificate: cross-entropy is unbounded, so state a --floor such as 0.001"
    return None
