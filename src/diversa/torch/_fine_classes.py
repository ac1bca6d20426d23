"""A loss that keeps the fine classes, with the neighbours that the training inputs suggest.

Inputs of one fine class are joined by chains of near neighbours, even where they are far apart.
A random walk on those chains (a diffusion map; Coifman and Lafon 2006) shows that to a batch,
which is too small to hold the chains itself. The walk goes through landmarks, so that any new
input has a place in it (Liu, He and Chang 2010). The constants were chosen on the held-out
training rows of ``experiments/coarse_to_fine``.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from diversa._core._arrays import no_autocast
from diversa._core._errors import InputError
from diversa.torch import _passes
from diversa.torch._losses import check_batch, neighbor_divergence

# The reference is made from this many samples, or fewer if they hold more numbers than this.
_FEWEST, _MOST = 64, 20_000
_MOST_NUMBERS = 2**26
# Larger images are reduced to this side, and tokens are hashed to this many features.
_SIDE = 32
_TOKENS = 2048
# Words need more principal components than numbers do.
_COMPONENTS, _COMPONENTS_OF_WORDS = 50, 128
_LANDMARKS, _NEAREST = 1024, 4
_K_MEANS_ROUNDS = 8
_WALK, _COORDINATES = 16, 128
_TEMPERATURE = 0.1
# What a shared coarse label adds to the logarithm of the chance to be neighbours.
_SAME_LABEL = 5


class FineClassLoss(nn.Module):
    """Keeps the distinctions between inputs that coarse labels do not ask for.

    It finds which of the training inputs are alike, without any labels. It then asks each sample
    of a batch to have those neighbours in the embedding too. It has no weights to train.

    Parameters
    ----------
    loader
        The shuffled training batches, of which the first 20,000 samples are read. Inputs are
        numbers, such as images or features, or a row of token ids for each text, alone or as a
        dict's ``input_ids``. Large images are reduced to 32 x 32, and fewer samples are read if
        they hold over 67 million numbers.
    unpack
        As for ``Monitor``.

    Examples
    --------
    >>> import torch
    >>> from diversa.torch import FineClassLoss
    >>> inputs = torch.randn(200, 8)
    >>> keep = FineClassLoss([inputs])
    >>> bool(keep(inputs, inputs) < keep(inputs[:, :1], inputs))  # one feature loses neighbours
    True
    """

    lowest: Tensor
    emphasis: Tensor
    mean: Tensor
    projection: Tensor
    landmarks: Tensor
    reach: Tensor
    coordinates: Tensor

    def __init__(self, loader: Any, *, unpack: _passes.Unpack | None = None) -> None:
        super().__init__()
        with _passes.undisturbed(self, loader), torch.autocast("cpu", enabled=False):
            x = _sample(loader, unpack)
            torch.default_generator.manual_seed(0)
            self._find_components(x)
            self._find_walk(self._components(x))

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, embeddings: Tensor, inputs: Any, labels: Any = None) -> Tensor:
        """The loss of one batch. Add it to your own at a weight near 0.2.

        Parameters
        ----------
        embeddings
            The layer that should keep the fine classes, with a row per sample.
        inputs
            The batch's inputs, in the form that the loader gave them.
        labels
            The batch's coarse labels. With them, neighbours are sought within a coarse class, which
            costs less of the coarse accuracy.

        Returns
        -------
        torch.Tensor
            One number, with gradients. It is NaN if the embeddings hold NaN.

        Examples
        --------
        >>> import torch
        >>> from diversa.torch import FineClassLoss
        >>> tokens = torch.randint(100, (200, 12))
        >>> embeddings = torch.nn.EmbeddingBag(100, 16)(tokens)
        >>> FineClassLoss([tokens])(embeddings, tokens).requires_grad
        True
        """
        check_batch(embeddings, "embeddings")
        self.to(embeddings.device)
        with no_autocast(embeddings):
            wanted = self._reference(_as_rows(inputs).to(embeddings.device), len(embeddings))
            if labels is not None:
                wanted += _SAME_LABEL * _same_label(labels, wanted)
            # After a ReLU no cosine is negative, so the rows are compared about their mean.
            rows = embeddings.flatten(1).to(_passes.working_type(embeddings))
            unit = functional.normalize(rows - rows.mean(0), eps=1e-6)
            return neighbor_divergence(unit @ unit.T / _TEMPERATURE, wanted)

    def _reference(self, x: Tensor, count: int) -> Tensor:
        """The logit of each sample's choice of each other as its neighbour."""
        if x.shape != (count, len(self.mean)):
            raise InputError(
                f"inputs has {len(x):,} samples of {x.shape[1]:,} features, but embeddings has "
                f"{count:,} samples, and the loader's had {len(self.mean):,} features. Pass this "
                "batch's inputs, in the form that the loader gave them."
            )
        components = self._components(x)
        nearest, shares = self._places(components)
        walked = functional.normalize((self.coordinates[nearest] * shares[:, :, None]).sum(1))
        both = torch.cat([components, walked], 1)
        return both @ both.T / (2 * _TEMPERATURE)

    def _find_components(self, x: Tensor) -> None:
        """Square roots and half whitening keep a few strong features from deciding alone."""
        self.register_buffer("lowest", x.amin(0))
        # Where features are only present or absent, as words are, the rare ones say the most.
        is_presence = ((x == 0) | (x == 1)).all()
        rarity = (len(x) / x.sum(0).clamp(min=1)).log()
        self.register_buffer("emphasis", rarity if is_presence else torch.ones_like(rarity))
        roots = self._roots(x)
        self.register_buffer("mean", roots.mean(0))
        count = min(_COMPONENTS_OF_WORDS if is_presence else _COMPONENTS, *x.shape)
        _, sizes, directions = torch.svd_lowrank(roots.sub_(self.mean), count, niter=4)
        # The rest is round-off.
        varies = sizes > 1e-4 * len(x) ** 0.5
        if not varies.any():
            raise InputError("the loader's inputs are all alike. Pass the training batches.")
        self.register_buffer("projection", directions * torch.where(varies, sizes.rsqrt(), 0))

    def _roots(self, x: Tensor) -> Tensor:
        return functional.normalize((x - self.lowest).clamp_(min=0).sqrt_().mul_(self.emphasis))

    def _components(self, x: Tensor) -> Tensor:
        return functional.normalize(self._roots(x).sub_(self.mean) @ self.projection.to(x))

    def _find_walk(self, components: Tensor) -> None:
        count = min(_LANDMARKS, len(components) // 8)
        landmarks = components[torch.randperm(len(components))[:count]]
        for _ in range(_K_MEANS_ROUNDS):
            owners = (components @ landmarks.T).argmax(1)
            landmarks = functional.normalize((1e-3 * landmarks).index_add_(0, owners, components))
        self.register_buffer("landmarks", landmarks)
        cosines = (components @ landmarks.T).topk(_NEAREST).values
        self.register_buffer("reach", (cosines[:, 0] - cosines[:, -1]).mean().clamp(min=1e-6) / 2)
        links = components.new_zeros(len(components), count).scatter_(1, *self._places(components))
        degrees = links.sum(0).clamp(min=1e-6)
        links /= degrees.sqrt()
        values, vectors = torch.linalg.eigh((links.T @ links).double())
        coordinates = (
            vectors.float() / degrees.sqrt()[:, None] * values.clamp(0, 1).float() ** _WALK
        )
        coordinates -= degrees / degrees.sum() @ coordinates
        self.register_buffer("coordinates", coordinates[:, -_COORDINATES:].clone())

    def _places(self, components: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's nearest landmarks, and the chance that a walk steps to each."""
        cosines, nearest = (components @ self.landmarks.to(components).T).topk(_NEAREST)
        return nearest, (cosines / self.reach).softmax(1)


def _same_label(labels: Any, like: Tensor) -> Tensor:
    if not isinstance(labels, Tensor) or labels.shape[:1] != like.shape[:1]:
        raise InputError(
            f"labels must be a tensor with a label for each of the batch's {len(like):,} samples."
        )
    rows = labels.to(like.device).reshape(len(labels), -1)
    return (rows[:, None] == rows).all(2)


def _sample(loader: Any, unpack: _passes.Unpack | None) -> Tensor:
    _passes.check_loader(loader, "loader")
    parts: list[Tensor] = []
    count = 0
    for batch in _passes.with_new_workers(loader):
        rows = _as_rows(_passes.unpacked(batch, unpack)[0])
        if parts and rows.shape[1] != parts[0].shape[1]:
            raise InputError(
                f"the loader's samples have {parts[0].shape[1]:,} features, and then "
                f"{rows.shape[1]:,}. Give them one size."
            )
        most = max(_FEWEST, min(_MOST, _MOST_NUMBERS // rows.shape[1]))
        parts.append(rows[: most - count].cpu())
        if (count := count + len(parts[-1])) == most:
            break
    if count < _FEWEST:
        raise InputError(f"the loader gave {count} samples, and neighbours need {_FEWEST} or more.")
    x = torch.cat(parts)
    if not x.isfinite().all():
        raise InputError("the loader's inputs hold NaN or infinity. Fill those values in.")
    return x


def _as_rows(inputs: Any) -> Tensor:
    """A row of features for each sample: its numbers, or which tokens it has."""
    if isinstance(inputs, Mapping):
        inputs = next(
            (inputs[key] for key in ("input_ids", "pixel_values") if key in inputs), inputs
        )
    check_batch(inputs, "inputs")
    x: Tensor = inputs.detach()
    if x.ndim == 2 and x.dtype in (torch.int32, torch.int64):
        return torch.zeros(len(x), _TOKENS, device=x.device).scatter_(1, x.long() % _TOKENS, 1)
    x = x.float()
    if x.ndim == 4:
        x = functional.adaptive_avg_pool2d(x, (min(x.shape[2], _SIDE), min(x.shape[3], _SIDE)))
    return x.flatten(1)
