"""Several models as one."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, RandomSampler

from diversa._core import _checks
from diversa._core._arrays import no_autocast
from diversa._core._errors import InputError, warn
from diversa.torch._passes import InputAdapter, Unpack, undisturbed, unpacked, with_new_workers
from diversa.torch.ensembles import _members
from diversa.torch.ensembles._checkpoint import Checkpoint
from diversa.torch.ensembles._fit import Fit, search
from diversa.torch.ensembles._members import Stack, prediction
from diversa.torch.ensembles._p2b import P2BLoss, checked_outputs, loss_named
from diversa.torch.ensembles._plan import (
    DEFAULT_OPTIMIZER,
    Autocast,
    TrainingPlan,
    is_auto,
    losses_to_try,
)


@dataclass(frozen=True, eq=False)
class Prediction:
    """What an ensemble says of some samples.

    Attributes
    ----------
    mean
        The mean of the members' values, or of their probabilities.
    disagreement
        Per sample, the uncertainty that lies in the choice of member: the variance of the values,
        or the mutual information between member and class, in nats. ``epistemic`` is the same.
        Training at a diversity weight above 0 inflates it, on familiar inputs too, so that it is
        no longer a measure of uncertainty. For one, fit with ``weight=0``.
    entropy
        Per sample, the whole uncertainty of ``mean``, in nats. Only for cross-entropy.
    aleatoric
        Per sample, the uncertainty that the members put down to noise: their mean variance for
        the Gaussian likelihood, or their mean entropy. With ``disagreement`` it adds up to the
        whole. None for the other losses.

    Examples
    --------
    >>> import torch
    >>> from diversa.torch import Ensemble
    >>> ensemble = Ensemble(lambda: torch.nn.Linear(8, 3), 4, seed=0)
    >>> prediction = ensemble.predict(torch.ones(5, 8), loss="cross_entropy")
    >>> prediction.mean.shape, prediction.disagreement.shape
    (torch.Size([5, 3]), torch.Size([5]))
    """

    mean: Tensor
    disagreement: Tensor
    entropy: Tensor | None
    aleatoric: Tensor | None

    @property
    def epistemic(self) -> Tensor:
        """Another name for ``disagreement``."""
        return self.disagreement


class Ensemble(nn.Module):
    """A module whose output is its members' outputs, stacked on a new first axis.

    Parameters
    ----------
    members
        A function that builds one model, or a list of models.
    n_members
        How many to build.
    seed
        Gives each built member a seed of its own. By default it is drawn from PyTorch's generator.
    vectorize
        Run the members as one batched network. By default, small dense networks from a factory
        are. Their tensors are then stacked, so optimise ``ensemble.parameters()``.

    Notes
    -----
    Members whose methods set attributes cannot be batched. That is checked in their source, so a
    class without source is batched only if you ask, and unchecked. In a batched ``nn.Sequential``
    on a CPU, a dropout rate is rounded to a multiple of 1/65,536. If the batched network runs out
    of memory, use a smaller batch or ``vectorize=False``.

    To export it with a free batch size, give ``torch.export.export`` the argument
    ``dynamic_shapes={"args": ({0: torch.export.Dim("batch")},)}``.

    Examples
    --------
    >>> import torch
    >>> from diversa.torch import Ensemble
    >>> ensemble = Ensemble(lambda: torch.nn.Linear(8, 3), 4, seed=0)
    >>> ensemble(torch.ones(5, 8)).shape
    torch.Size([4, 5, 3])
    >>> ensemble.predict(torch.ones(5, 8), loss="cross_entropy").mean.shape
    torch.Size([5, 3])
    """

    def __init__(
        self,
        members: Callable[[], nn.Module] | Iterable[nn.Module],
        n_members: int | None = None,
        *,
        seed: int | None = None,
        vectorize: bool | None = None,
    ) -> None:
        super().__init__()
        if isinstance(members, list | tuple | nn.ModuleList) or hasattr(members, "__next__"):
            if seed is not None:
                raise InputError("seed has no effect on models that exist. Pass a factory with it.")
            models = _members.checked(members)  # type: ignore[arg-type]
            vectorize = bool(vectorize)
            if n_members not in (None, len(models)):
                raise InputError(
                    f"n_members is {n_members}, but {len(models)} models are given. Drop n_members."
                )
        elif callable(members) and not isinstance(members, nn.Module):
            models = _members.built(members, n_members, seed)
        else:
            raise InputError(
                f"members is a {type(members).__name__}. Pass a list of models, or a function "
                "that builds one, such as lambda: MyModel()."
            )
        obstacle = None if vectorize is False else _members.why_not_stackable(models)
        if vectorize and obstacle:
            raise InputError(f"the members cannot be vectorised: {obstacle}. Drop vectorize=True.")
        if vectorize is None:
            is_safe = not obstacle and _members.has_source(models[0])
            vectorize = is_safe and _members.gains_from_batching(models)
        self._seed = seed
        self.models = Stack.of(models) if vectorize else nn.ModuleList(models)

    def __getstate__(self) -> dict[str, Any]:
        """Store a stack as its parts, since its class is private."""
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        if isinstance(self.models, Stack):
            state["_modules"] = self._modules | {"models": self.models.parts()}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if isinstance(parts := state["_modules"]["models"], tuple):
            self.models = Stack(*parts)
            self.models.training = self.training

    def __len__(self) -> int:
        return len(self.models)

    @property
    def vectorized(self) -> bool:
        """Whether the members' tensors are stacked."""
        return isinstance(self.models, Stack)

    @property
    def members(self) -> list[nn.Module]:
        """The models. If vectorised, they are views that follow training but take no gradients."""
        return self.models.views() if isinstance(self.models, Stack) else list(self.models)

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        """Run every member on the same inputs.

        Parameters
        ----------
        *args, **kwargs
            What one member takes.

        Returns
        -------
        torch.Tensor
            The members' outputs, as members x batch x any further axes.

        Examples
        --------
        >>> import torch
        >>> from diversa.torch import Ensemble
        >>> Ensemble(lambda: torch.nn.Linear(8, 3), 4)(torch.ones(5, 8)).shape
        torch.Size([4, 5, 3])
        """
        if isinstance(self.models, Stack):
            stacked: Tensor = self.models(*args, **kwargs)
            return stacked
        before = _versions([*args, *kwargs.values()])
        outputs = [prediction(member(*args, **kwargs)) for member in self.models]
        if before != _versions([*args, *kwargs.values()]) and len(self) > 1:
            raise InputError(
                "a member changes its input in place, so the next would get another. "
                "Write x = x - mean rather than x -= mean, and drop inplace=True on a first layer."
            )
        # Not a set: hashing a shape would fix the batch size of an exported program.
        if any(output.shape != outputs[0].shape for output in outputs):
            shapes = {tuple(output.shape) for output in outputs}
            raise InputError(f"the members' outputs have the shapes {shapes}. Give them all one.")
        return torch.stack(outputs)

    def predict(
        self,
        inputs: Any,
        *,
        loss: str | Callable[[Tensor, Tensor], Tensor],
        unpack: Unpack | None = None,
    ) -> Prediction:
        """The combined prediction and its uncertainty, in evaluation mode.

        Parameters
        ----------
        inputs
            One batch of inputs, where a tuple or a dict is spread over the members' parameters.
            Or a ``DataLoader``, an iterator of batches, or a list of pairs. Labels are ignored.
        loss
            What the outputs are: values for ``"squared"`` or a function, logits for
            ``"cross_entropy"``, or means and log variances for ``"gaussian"``.
        unpack
            For a loader, as in ``fit``.

        Returns
        -------
        Prediction
            The members' mean, and each sample's uncertainty.

        Examples
        --------
        >>> import torch
        >>> from diversa.torch import Ensemble
        >>> ensemble = Ensemble([torch.nn.Identity(), torch.nn.ReLU()])
        >>> prediction = ensemble.predict(torch.tensor([-2.0, 2.0]), loss="squared")
        >>> prediction.mean, prediction.disagreement
        (tensor([-1.,  2.]), tensor([1., 0.]))
        """
        rule = loss._rule if isinstance(loss, P2BLoss) else loss_named(loss)
        adapter = self._input_adapter()

        def fields(batch: Any) -> tuple[Tensor | None, ...]:
            args, kwargs = adapter.arguments(batch)
            outputs = checked_outputs(self(*args, **kwargs), "the members' output")
            with no_autocast(outputs):
                mean = rule.combined(outputs)
                return mean, rule.disagreement(outputs), rule.entropy(mean), rule.aleatoric(outputs)

        batches: Iterable[Any] = [inputs]
        with undisturbed(self, inputs if isinstance(inputs, DataLoader) else None):
            if unpack is not None or _is_loader(inputs):
                _check_order(inputs)
                batches = (unpacked(batch, unpack)[0] for batch in with_new_workers(inputs))
            parts: list[Any] = list(zip(*map(fields, batches), strict=True))
        if not parts:
            raise InputError("the loader gave no batches. Check its dataset.")
        joined: list[Any] = [None if part[0] is None else torch.cat(part) for part in parts]
        return Prediction(*joined)

    def fit(
        self,
        train_loader: Any,
        validation_loader: Any = None,
        *,
        loss: str | P2BLoss | Callable[[Tensor, Tensor], Tensor],
        epochs: int,
        weight: float | Iterable[float] | Literal["auto"] | None = None,
        optimizer: Callable[[list[nn.Parameter]], torch.optim.Optimizer] | None = None,
        scheduler: Callable[[torch.optim.Optimizer], Any] | None = None,
        scheduler_interval: Literal["epoch", "step"] | None = None,
        patience: int | None = None,
        checkpoint: "str | os.PathLike[str] | None" = None,
        unlabeled_loader: Any = None,
        train_eval_loader: Any = None,
        unpack: Unpack | None = None,
        precision: str | torch.dtype | None = None,
        progress: bool = True,
    ) -> Fit:
        """Train the members together, on the device that they are on.

        Parameters
        ----------
        train_loader, validation_loader
            Batches of inputs and targets, to train on and to validate on. The second is optional.
        epochs
            The most passes over ``train_loader``, at each weight.
        loss
            ``"squared"``, ``"cross_entropy"``, ``"gaussian"``, or a function of a member's output
            and y that gives a loss per sample. Or a ``P2BLoss``, for its further options.
        weight
            The diversity weight. Given several, it trains once at each and at 0, from the same
            start, and keeps the best on the validation data. ``"auto"`` tries 0, 0.5, 0.9 and 1,
            and keeps the smallest that is within a standard error of the best. The default is
            ``"auto"`` with validation data, and 0 without. A ``P2BLoss`` brings its own, and so
            does a checkpoint.
        optimizer, scheduler
            Functions that build them, from the parameters and from the optimiser. The default is
            AdamW. ``ReduceLROnPlateau`` gets the ensemble's validation loss.
        scheduler_interval
            When the scheduler steps. By default each epoch, but ``OneCycleLR`` and ``CyclicLR``
            each step.
        patience
            Stop after this many epochs without a lower validation loss, and keep the best epoch.
        checkpoint
            A file that is written after each epoch. If it exists, the run goes on from it.
        unlabeled_loader
            Inputs on which the members' disagreement is rewarded, a batch per step. They do not
            update batch norm's running statistics.
        train_eval_loader
            What the history's training figures are measured on, if not all of ``train_loader``.
        unpack
            As for ``Monitor``. An unlabelled batch of several parts goes through it too.
        precision
            ``"bfloat16"`` or ``"float16"`` runs the members under autocast, and ``"float32"``
            without. By default it is that of any ``torch.autocast`` around the call.
        progress
            Whether to show the progress of training.

        Returns
        -------
        Fit
            The weight and the epoch that were kept, and a record of every epoch.

        Raises
        ------
        DivergenceError
            If the loss blows up.

        Examples
        --------
        >>> import torch
        >>> from diversa.torch import Ensemble
        >>> ensemble = Ensemble(lambda: torch.nn.Linear(3, 1), 2, seed=0)
        >>> train, held_out = ([(x, x.sum(1, keepdim=True))] for x in torch.eye(3).split(2))
        >>> fit = ensemble.fit(
        ...     train, held_out, loss="squared", weight=[0.5], epochs=2, progress=False
        ... )
        >>> list(fit.losses)  # an ordinary ensemble, at weight 0, is always tried too
        [0.0, 0.5]
        """
        if weight is None and not isinstance(loss, P2BLoss):
            weight = _default_weight(validation_loader, unlabeled_loader, checkpoint)
        plan = TrainingPlan(
            train=train_loader,
            validation=validation_loader,
            unlabeled=unlabeled_loader,
            train_eval=train_loader if train_eval_loader is None else train_eval_loader,
            losses=losses_to_try(loss, weight),
            is_cautious=is_auto(weight),
            epochs=_checks.whole(epochs, "epochs"),
            optimizer=DEFAULT_OPTIMIZER if optimizer is None else optimizer,
            scheduler=scheduler,
            interval=scheduler_interval,
            patience=None if patience is None else _checks.whole(patience, "patience"),
            unpack=unpack,
            adapter=self._input_adapter(),
            precision=Autocast.checked(precision, self),
        )
        with plan.precision.off():
            return search(self, plan, checkpoint, progress)

    def _input_adapter(self) -> InputAdapter:
        member = self.models.stacked if isinstance(self.models, Stack) else self.models[0]
        return InputAdapter(member)


def _default_weight(validation: Any, unlabeled: Any, checkpoint: Any) -> float | Literal["auto"]:
    """Diversity can hide shifted inputs, so it is trained for only where it is seen to help."""
    if len(saved := Checkpoint(checkpoint, {}).weights()) == 1:
        return saved[0]
    if validation is None and unlabeled is not None:
        raise InputError(
            "without validation data the weight is 0, so unlabeled_loader would do nothing. "
            "Pass a weight, or a validation_loader."
        )
    return 0 if validation is None else "auto"


def _is_loader(inputs: Any) -> bool:
    """Whether the inputs are several batches. A list is, only if it holds (input, label) pairs."""
    if isinstance(inputs, list):
        return bool(inputs) and all(map(_is_pair, inputs))
    return isinstance(inputs, DataLoader | Iterator)


def _is_pair(batch: Any) -> bool:
    return isinstance(batch, tuple | list) and len(batch) == 2 and isinstance(batch[0], Tensor)


def _check_order(loader: Any) -> None:
    if isinstance(getattr(loader, "sampler", None), RandomSampler):
        warn(
            "the loader shuffles, so the predictions are not in the order of its dataset. Make it "
            "with shuffle=False.",
            UserWarning,
        )
    if getattr(loader, "drop_last", False):
        warn("the loader may drop its last samples. Make it with drop_last=False.", UserWarning)


def _versions(inputs: list[Any]) -> list[int]:
    """PyTorch's count of the in-place changes to each tensor among the inputs."""
    if torch.compiler.is_compiling():
        return []
    return [x._version for x in inputs if isinstance(x, Tensor) and not x.is_inference()]
