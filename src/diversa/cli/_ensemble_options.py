"""The options of ``diversa ensemble``."""

from dataclasses import dataclass
from typing import Annotated, Literal

import typer

from diversa._core._errors import InputError
from diversa.cli import _options
from diversa.ensemble.losses import LOSSES
from diversa.ensemble.weights._metrics import METRICS

WEIGHTS, _UNTIDY, _CERTIFICATE = "Weights and output", "Untidy predictions", "Certificate"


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
        bool,
        typer.Option("--fit-weights", help="Fit a weight per member.", rich_help_panel=WEIGHTS),
    ] = False
    prune: Annotated[
        int | None,
        typer.Option(
            metavar="K",
            help="Keep at most K members, and fit their weights.",
            rich_help_panel=WEIGHTS,
        ),
    ] = None
    metric: Annotated[
        Literal[*METRICS] | None,  # type: ignore[valid-type]
        typer.Option(help="Fit the weights for this metric.", rich_help_panel=WEIGHTS),
    ] = None
    groups: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="The column that has each sample's group, such as its customer. "
            "Cross-validation keeps a group in one fold.",
            rich_help_panel=WEIGHTS,
        ),
    ] = None
    weights: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Use the weights that an earlier run saved with -o.",
            rich_help_panel=WEIGHTS,
        ),
    ] = None
    apply: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILES...",
            help="The members' predictions on new samples, to combine and write to -o.",
            rich_help_panel=WEIGHTS,
        ),
    ] = None
    as_labels: Annotated[
        bool,
        typer.Option(
            "--as-labels",
            help="Write the likeliest class in place of the probabilities.",
            rich_help_panel=WEIGHTS,
        ),
    ] = False
    sample_weight: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="The column that has a weight for each sample.",
            rich_help_panel=_UNTIDY,
        ),
    ] = None
    ties: Annotated[
        Literal["smallest", "split"],
        typer.Option(
            help="Whether a tied vote goes to the smallest label, or is split equally among "
            "the tied labels.",
            rich_help_panel=_UNTIDY,
        ),
    ] = "smallest"
    abstain: Annotated[
        str | None,
        typer.Option(
            metavar="VALUE",
            help="The value that means that a member did not vote. An empty cell then means "
            "that too.",
            rich_help_panel=_UNTIDY,
        ),
    ] = None
    held_out: Annotated[
        bool,
        typer.Option(
            "--held-out",
            help="State that no member was trained or tuned on these samples, which a "
            "certificate needs.",
            rich_help_panel=_CERTIFICATE,
        ),
    ] = False
    mask: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="A file laid out like the predictions, which is true where the member did not "
            "train on the sample.",
            rich_help_panel=_CERTIFICATE,
        ),
    ] = None
    delta: Annotated[
        float,
        typer.Option(
            help="The chance that the certificate is wrong.", rich_help_panel=_CERTIFICATE
        ),
    ] = 0.05
    value_range: Annotated[
        tuple[float, float] | None,
        typer.Option(
            metavar="LOW HIGH",
            help="A range that holds every possible target and prediction. A certificate for "
            "squared loss needs it.",
            rich_help_panel=_CERTIFICATE,
        ),
    ] = None
    floor: Annotated[
        float | None,
        typer.Option(
            help="Smooth the probabilities so that none is under this. A certificate for "
            "cross-entropy needs it, and it keeps a member's loss finite.",
            rich_help_panel=_CERTIFICATE,
        ),
    ] = None
    label_column: _options.LabelColumns = None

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
