"""The first and the latest rows of training, which show what has changed without another pass.

An epoch's running score cannot: its early rows hide a collapse that came later.
"""

from collections import deque
from typing import Any

import torch
from torch import Tensor

from diversa.torch.monitoring._processes import Processes
from diversa.torch.monitoring._stored_rows import Moments
from diversa.torch.monitoring._variation import all_scores

#: The size of both windows. It is fixed, because scores compare only at equal size.
ROWS = 256


class Window:
    def __init__(self) -> None:
        self.first: list[Tensor] = []
        self.latest: deque[Tensor] = deque()
        self._n_first = self._n_latest = 0

    def add(self, rows: Tensor) -> None:
        if len(rows) > ROWS:  # neighbouring rows may be tokens of one text
            rows = _evenly(rows)
        if self._n_first < ROWS:
            self.first.append(rows[: ROWS - self._n_first])
            self._n_first += len(self.first[-1])
        self.latest.append(rows)
        self._n_latest += len(rows)
        while self._n_latest - len(self.latest[0]) >= ROWS:
            self._n_latest -= len(self.latest.popleft())


def window_scores(parts: Any, processes: Processes) -> dict[str, Any] | None:
    """The scores of a window's ``first`` or ``latest`` rows, or None while there are too few."""
    local = [torch.cat(list(parts))[-ROWS:].cpu()] if parts else []
    gathered = [rows for share in processes.gather(local) for rows in share]
    if sum(map(len, gathered)) < ROWS:
        return None
    rows = _evenly(torch.cat(gathered))
    return all_scores([rows], Moments.of(rows))


def _evenly(rows: Tensor) -> Tensor:
    """Pick ``ROWS`` of the rows, spread over all of them."""
    # A fixed stride could meet the same position in every sequence, and random picks would use up
    # the training's random numbers. Multiples of the golden ratio do neither.
    jitter = (torch.arange(ROWS) * 0.618034) % 1
    stride = len(rows) // ROWS
    picks = torch.arange(ROWS) * len(rows) // ROWS + (jitter * stride).long()
    return rows[picks.to(rows.device)]
