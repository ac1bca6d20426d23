"""What ``diversa ensemble`` shows."""

from typing import TYPE_CHECKING, Any, NamedTuple

from diversa._core._display import count
from diversa.cli._output import print_tables, say
from diversa.ensemble import Certificate, CrossValidation, Decomposition, Predictions, losses

if TYPE_CHECKING:
    from diversa.pages._page import Page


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
        title = losses.named(self.parts.loss).title
        has_saved_weights = self.weights is not None and self.validation is None
        weighting = "with the saved weights" if has_saved_weights else "of equal weight"
        say(f"{members} {weighting}, {len(self.data.y):,} samples, {title}")
        say()
        tables = self.parts._tables(self.weights)
        if self.validation is not None:
            tables += self.validation._tables()
        print_tables([table._replace(caption="") for table in tables])
        if self.validation is not None:
            say()
            say(self.validation.verdict)
        if self.certificate is None:
            return
        say()
        if self.weights is not None:
            say("For the weights above:")
        for line in str(self.certificate).splitlines():
            say(line)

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
