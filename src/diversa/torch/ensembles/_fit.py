"""What fitting an ensemble found."""

from dataclasses import dataclass, field
from typing import Any

from diversa._core._display import data_frame, for_json


@dataclass(frozen=True, eq=False)
class Fit:
    """The result of ``Ensemble.fit``. It prints as its verdict.

    Attributes
    ----------
    weight, epoch
        The diversity weight and the epoch whose model the ensemble now holds.
    verdict
        In words, whether that weight beat an ordinary deep ensemble.
    losses
        By weight tried, the ensemble's validation loss: infinite if training diverged. Empty
        without validation data.
    history, histories
        A record per epoch: at the chosen weight, and by weight tried.

    Examples
    --------
    >>> import torch
    >>> from diversa.torch import Ensemble
    >>> ensemble = Ensemble(lambda: torch.nn.Linear(3, 1), 2, seed=0)
    >>> batches = [(torch.eye(3), torch.ones(3, 1))]
    >>> fit = ensemble.fit(batches, loss="squared", weight=0.5, epochs=2, progress=False)
    >>> fit.weight, fit.epoch, len(fit.history)
    (0.5, 2, 2)
    """

    weight: float
    epoch: int
    verdict: str
    losses: dict[float, float]
    histories: dict[float, list[dict[str, Any]]] = field(repr=False)

    @property
    def history(self) -> list[dict[str, Any]]:
        """A record per epoch, at the weight that was kept."""
        return self.histories[self.weight]

    def __str__(self) -> str:
        return self.verdict

    def to_dict(self) -> dict[str, Any]:
        """Everything, ready for strict JSON."""
        runs = [
            {
                "weight": weight,
                "loss": for_json(self.losses.get(weight)),
                "history": history,
            }
            for weight, history in self.histories.items()
        ]
        return {
            "weight": self.weight,
            "epoch": self.epoch,
            "verdict": self.verdict,
            "trials": runs,
        }

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row per weight and epoch.

        Figures have columns such as ``validation_ensemble_loss`` and ``train_vote_diversity``.
        Each member's own loss is only in ``histories``.
        """
        rows = [
            {"weight": weight} | _flattened(record)
            for weight, history in self.histories.items()
            for record in history
        ]
        names = dict.fromkeys(name for row in rows for name in row)
        return data_frame({name: [row.get(name) for row in rows] for name in names})


def _flattened(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{name}_")
        elif not isinstance(value, list):
            flat[prefix + name] = value
    return flat
