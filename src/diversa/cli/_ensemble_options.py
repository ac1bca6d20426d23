"""The options of ``diversa ensemble``, and which of them go together."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import typer

from diversa._core._errors import InputError
from diversa.cli import _options
from diversa.ensemble.losses import LOSSES
from diversa.ensemble.weights._metrics import METRICS

weights_option = partial(typer.Option, rich_help_panel="Weights and output")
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
        bool, weights_option("--fit-weights", help="Fit a weight per member, and try nothing else.")
    ] = False
    prune: Annotated[
        int | None,
        weights_option(metavar="K", help="Keep at most K members, and fit their weights."),
    ] = None
    metric: Annotated[
        Literal[*METRICS] | None,  # type: ignore[valid-type]
        weights_option(
            help="Find the best way to combine the members for this metric. With --fit-weights or "
            "--prune, fit just their weights for it."
        ),
    ] = None
    costs: Annotated[
        str | None,
        weights_option(
            metavar="FILE",
            help="A table of each member's cost. The best panel is then found at each cost.",
        ),
    ] = None
    budget: Annotated[
        float | None,
        weights_option(
            help="The most that the members in use may cost. Without --costs, each costs 1."
        ),
    ] = None
    groups: Annotated[
        str | None,
        weights_option(
            metavar="COLUMN",
            help="The column that has each sample's group, such as its customer. Cross-validation "
            "keeps a group in one fold.",
        ),
    ] = None
    weights: Annotated[
        str | None,
        weights_option(metavar="FILE", help="Use the fit or the weights that -o saved."),
    ] = None
    apply: Annotated[
        list[str] | None,
        weights_option(
            metavar="FILES...",
            help="The members' predictions on new samples, to combine and write to -o.",
        ),
    ] = None
    as_labels: Annotated[
        bool,
        weights_option(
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
            help="A value that means that a member did not vote, as an empty cell does.",
        ),
    ] = None
    held_out: Annotated[
        bool,
        _certificate_option(
            "--held-out",
            help="State that no member was trained or tuned on these samples, which a certificate "
            "needs. A fit for --metric keeps half of them back for it.",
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
    def fits_weights(self) -> bool:
        return self.fit_weights or self.prune is not None

    @property
    def has_budget(self) -> bool:
        return self.costs is not None or self.budget is not None

    @property
    def fits_combiner(self) -> bool:
        """A metric asks for that, unless it is for plain weights or goes with saved ones."""
        return bool(self.metric or self.has_budget) and not (self.fits_weights or self.weights)

    @property
    def reweighted(self) -> bool:
        return self.fits_weights or self.fits_combiner

    def check(self, predictions: list[str], labels: str | None, output: str | None) -> None:
        """Refuse options that would do nothing, or that contradict each other."""
        if labels is None:
            self._check_without_labels(predictions, output)
        elif not predictions:
            raise InputError("there are no predictions. Name their files before the options.")
        elif output and not (self.reweighted or self.apply):
            raise InputError("-o saves a fit. Add --metric, --fit-weights or --prune, or --apply.")
        elif self.as_labels and not self.apply:
            raise InputError("--as-labels is for the output of --apply. Add that, or drop it.")
        if self.apply and not output:
            raise InputError("--apply writes the combined predictions. Name their file with -o.")
        if self.weights and self.reweighted:
            raise InputError("--weights gives the weights. Drop it, or --fit-weights and --prune.")
        if self.has_budget and not self.fits_combiner:
            raise InputError(
                "--costs and --budget make a fit. Drop --fit-weights, --prune and --weights."
            )
        if self.groups and not self.reweighted:
            raise InputError("--groups is for judging a fit. Add --fit-weights or --metric.")

    def _check_without_labels(self, predictions: list[str], output: str | None) -> None:
        needs_labels = self.reweighted or self.held_out or self.mask or self.sample_weight
        if needs_labels or self.ties != "smallest" or not output or (predictions and self.apply):
            raise InputError(
                "--labels is missing. Without it, the command can only combine one set of "
                "predictions into -o, with equal weights or with --weights."
            )
        if not (predictions or self.apply):
            raise InputError("there are no predictions. Name their files before the options.")
