"""When training for diversity goes wrong. The manual states these rules for users."""

import math
from typing import Any, NamedTuple

Record = dict[str, Any]


class Symptom(NamedTuple):
    name: str
    advice: str


def blown_up(record: Record, first_loss: float) -> bool:
    """Whether the loss is not finite, or has run away, as it can long before it overflows."""
    parts = [record[name] for name in ("train", "validation") if name in record]
    finite = all(math.isfinite(p[k]) for p in parts for k in ("member_loss", "diversity"))
    return not finite or record["train"]["member_loss"] > 1e6 * max(first_loss, 1)


def symptom(history: list[Record]) -> Symptom | None:
    """What the last epoch shows: collusion, vanished diversity, or None."""
    train, validation = history[-1]["train"], history[-1].get("validation")
    members = train["member_loss"]
    if members > 2 * train["ensemble_loss"]:
        colluding = members > max(10 * train["ensemble_loss"], train["blind_loss"])
        if validation is not None:
            best = min(record["validation"]["ensemble_loss"] for record in history)
            colluding |= members > best and validation["ensemble_loss"] > 1.2 * best
        if colluding:
            return Symptom(
                "collusion",
                f"the members collude: their own training loss is {members:.3g}, in errors that "
                f"cancel to {train['ensemble_loss']:.3g} and need not cancel on new data. Lower "
                'the weight, or choose it with weight="auto".',
            )
    if validation is None:
        vanished = members < train["blind_loss"] / 200
    else:
        vanished = all(train[key] < validation[key] / 20 for key in ("member_loss", "diversity"))
    if vanished:
        return Symptom(
            "vanished",
            f"training diversity has vanished ({train['diversity']:.2g}): the members fit their "
            "training data, so the weight has nothing to act on. Augment the data, or use smaller "
            "members.",
        )
    return None
