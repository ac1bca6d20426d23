"""From the ratios of two datasets' scores to a plain verdict."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._display import TextTable, data_frame, figure, order_for_json, span


@dataclass(frozen=True, eq=False)
class Contrast:
    """The first dataset's score over the second's, at each of ``qs``."""

    first: Any
    second: Any
    verdict: str
    qs: tuple[float, ...]
    ratio: Array
    low: Array
    high: Array

    @classmethod
    def of(
        cls, first: Any, second: Any, qs: tuple[float, ...], ratio: Array, low: Array, high: Array
    ) -> "Contrast":
        is_higher, is_lower = (low > 1).any(), (high < 1).any()
        if is_higher and is_lower:
            verdict = "depends on the order"
        elif is_higher:
            verdict = "more diverse"
        elif is_lower:
            verdict = "less diverse"
        else:
            verdict = "not distinguishable"
        return cls(first, second, verdict, qs, ratio, low, high)

    def __str__(self) -> str:
        more, less = self.low > 1, self.high < 1
        if self.verdict == "not distinguishable":
            return f"{self.first} and {self.second} are not distinguishable in diversity."
        if self.verdict == "depends on the order":
            return (
                f"It depends on the order: {self.first} is more diverse than {self.second} at "
                f"{self._orders(more)}, and less diverse at {self._orders(less)}."
            )
        clear = more | less
        at = self.qs.index(1) if 1 in np.array(self.qs)[clear] else int(np.argmax(clear))
        where = "" if clear.all() else f" It is clear only at {self._orders(clear)}."
        return (
            f"{self.first} is {self.verdict} than {self.second}: its score at q = {self.qs[at]:g} "
            f"is {abs(self.ratio[at] - 1):.1%} {'higher' if more.any() else 'lower'}.{where}"
        )

    def to_dict(self) -> dict[str, Any]:
        """Ready for strict JSON."""
        columns = (values.tolist() for values in (self.ratio, self.low, self.high))
        return {
            "first": str(self.first),
            "second": str(self.second),
            "verdict": self.verdict,
            "ratios": [
                {"q": order_for_json(q), "ratio": ratio, "low": low, "high": high}
                for q, ratio, low, high in zip(self.qs, *columns, strict=True)
            ],
        }

    def to_frame(self) -> Any:
        """A pandas frame with a row per order: ``q``, ``ratio``, ``low`` and ``high``."""
        return data_frame({"q": self.qs, "ratio": self.ratio, "low": self.low, "high": self.high})

    def _table(self) -> TextTable:
        rows = [
            [f"{q:g}", figure(ratio), span(low, high)]
            for q, ratio, low, high in zip(self.qs, self.ratio, self.low, self.high, strict=True)
        ]
        caption = f"{self.first} over {self.second}: {self.verdict}"
        return TextTable(caption, ["q", "ratio", "joint 95% interval"], rows)

    def _orders(self, mask: Array) -> str:
        return "q = " + ", ".join(f"{q:g}" for q in np.array(self.qs)[mask])
