"""The Gaussian likelihood, for regression. The ensemble is the mixture of its members' normals."""

import math

from torch import Tensor

from diversa._core._errors import InputError
from diversa.torch.ensembles.losses._base import (
    Terms,
    TrainingLoss,
    likelihood_terms,
    mismatch,
    registered,
    variance,
)

# Without a least variance, a member could gain without limit on a single sample.
_LEAST_LOG_VARIANCE = math.log(1e-12)


@registered
class Gaussian(TrainingLoss):
    """A member gives the means of its k targets, and then the logarithms of their variances."""

    name = "gaussian"
    is_non_negative = False

    def terms(self, outputs: Tensor, y: Tensor, tight: bool) -> Terms:
        means, log_variances = _means_and_log_variances(outputs)
        if y.shape[:1] != means.shape[1:2] or y.numel() != means[0].numel():
            raise mismatch(outputs, y, "members x batch x 2, for a mean and a log variance")
        squares = (means - y.reshape(means.shape[1:]).to(means)).square()
        logs = -(squares * (-log_variances).exp() + log_variances + math.log(2 * math.pi)) / 2
        return likelihood_terms(logs.sum(2), tight)

    def combined(self, outputs: Tensor) -> Tensor:
        return _means_and_log_variances(outputs)[0].mean(0).squeeze(1)

    def disagreement(self, outputs: Tensor) -> Tensor:
        return variance(_means_and_log_variances(outputs)[0])

    def aleatoric(self, outputs: Tensor) -> Tensor:
        return _means_and_log_variances(outputs)[1].exp().mean((0, 2))

    def blind_loss(self, means: Tensor) -> float:
        """The loss of one normal distribution that is fitted to all the targets."""
        log_variances = (means[1] - means[0] ** 2).clamp(min=0).log().clamp(min=_LEAST_LOG_VARIANCE)
        return float((log_variances + math.log(2 * math.pi) + 1).sum() / 2)


def _means_and_log_variances(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Split the outputs into the means and the log variances."""
    if outputs.ndim != 3 or outputs.shape[2] % 2:
        raise InputError(
            f"the outputs have shape {tuple(outputs.shape)}, but the Gaussian likelihood needs "
            "members x batch x 2. Give the model two outputs: a mean, and a log variance."
        )
    means, log_variances = outputs.chunk(2, dim=2)
    return means, log_variances.clamp(min=_LEAST_LOG_VARIANCE)
