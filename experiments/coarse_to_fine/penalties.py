"""Terms to add to the loss, so that an embedding keeps more than its labels ask for."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from diversa.torch import FineClassLoss, NeighborLoss, VendiLoss
from experiments.coarse_to_fine.training import Network, Penalty
from experiments.data import WORDS, Split


def features(x: Tensor) -> Tensor:
    """An image's pixels, or which words a text has."""
    return x if x.is_floating_point() else torch.zeros(len(x), WORDS).to(x.device).scatter_(1, x, 1)


class Spread(Penalty):
    def __init__(self, model: Network, train: Split, weight: float) -> None:
        super().__init__(weight)
        self.loss = VendiLoss()

    def forward(self, embeddings: Tensor, batch: Split) -> Tensor:
        return self.loss(embeddings)


class Reconstruction(Penalty):
    """The share of the inputs' variance that a linear head on the embedding fails to explain."""

    def __init__(self, model: Network, train: Split, weight: float) -> None:
        super().__init__(weight)
        x = features(train.x)
        self.mean, self.variance = x.mean(0), x.var(0).mean()
        self.head = nn.Linear(model.head[-1].in_features, x.shape[1])
        # From a random start, the quickest way to a lower error is to switch the units off.
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, embeddings: Tensor, batch: Split) -> Tensor:
        errors = functional.mse_loss(self.head(embeddings), features(batch.x) - self.mean)
        return errors / self.variance


class Neighbors(Penalty):
    def __init__(self, model: Network, train: Split, weight: float) -> None:
        super().__init__(weight)
        x = features(train.x)
        self.loss, self.mean = NeighborLoss(), x.mean(0)
        self.directions = torch.linalg.eigh(torch.cov(x.T)).eigenvectors[:, -50:].contiguous()

    def forward(self, embeddings: Tensor, batch: Split) -> Tensor:
        return self.loss(embeddings, (features(batch.x) - self.mean) @ self.directions)


class MaskCon(Penalty):
    """Feng and Patras (2023), with the batch in place of their queue and momentum encoder.

    A changed view of a sample must find that sample, and its neighbours within its coarse class.
    """

    def __init__(self, model: Network, train: Split, weight: float) -> None:
        super().__init__(weight)
        self.embed = model.body.forward

    def forward(self, embeddings: Tensor, batch: Split) -> Tensor:
        views = self.embed(view(batch.x))
        queries, keys = (functional.normalize(z - z.mean(0)) for z in (views, embeddings.detach()))
        itself = torch.eye(len(keys), dtype=torch.bool, device=keys.device)
        alike = (keys @ keys.T).masked_fill(itself | (batch.y[:, None] != batch.y), -2)
        # The nearest neighbour counts as much as the sample itself.
        soft = ((alike - alike.amax(1, keepdim=True)) / 0.05).exp() * (alike > -2) + itself
        return functional.cross_entropy(queries @ keys.T / 0.1, soft / soft.sum(1, keepdim=True))


def view(x: Tensor) -> Tensor:
    """A fifth of the pixels or words are left out. Images are also shifted and dimmed."""
    if x.is_floating_point():
        shifts = functional.pad(x.view(-1, 28, 28), (1, 1, 1, 1)).unfold(1, 28, 1).unfold(2, 28, 1)
        down, across = torch.randint(3, (2, len(x)))
        x = shifts[torch.arange(len(x)), down, across].flatten(1)
        x = x * (0.7 + 0.6 * torch.rand(len(x), 1, device=x.device))
    return x * (torch.rand(x.shape, device=x.device) > 0.2)


class Fine(Penalty):
    def __init__(self, model: Network, train: Split, weight: float) -> None:
        super().__init__(weight)
        self.loss = FineClassLoss(train.batches(1000))

    def forward(self, embeddings: Tensor, batch: Split) -> Tensor:
        return self.loss(embeddings, *batch)


PENALTIES = {
    "vendi": Spread,
    "maskcon": MaskCon,
    "reconstruction": Reconstruction,
    "neighbors": Neighbors,
    "fine": Fine,
}
