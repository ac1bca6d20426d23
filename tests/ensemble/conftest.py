from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax


@pytest.fixture(scope="session")
def draw():
    """Random predictions, labels and weights, with ties and zero weights among them."""

    def case(loss, seed, m=None, n=None):
        rng = np.random.default_rng(seed)
        m, n, c = m or rng.integers(1, 7), n or rng.integers(1, 15), rng.choice([2, 3, 30])
        w = rng.integers(0, 4, m) + np.eye(m)[rng.integers(m)]
        y = rng.integers(0, c, n)
        if loss == "squared":
            y = rng.normal(size=(n, rng.integers(1, 3)))
            p = y + rng.normal(size=(m, *y.shape)) + rng.normal(size=y.shape)
        elif loss == "cross_entropy":
            p = softmax(rng.normal(size=(m, n, c)) * rng.choice([0.01, 1, 8]), axis=2)
        else:
            p = np.where(rng.random((m, n)) < 0.4, y, rng.integers(0, c, (m, n)))
        return SimpleNamespace(p=p, y=y, w=w / w.sum())

    return case


@pytest.fixture(scope="session")
def brute_loss():
    """The ensemble's loss, a sample at a time."""

    def loss_of(loss, p, y, w):
        w = np.asarray(w) / np.sum(w)
        if loss == "squared":
            return np.mean((np.tensordot(w, p, 1) - y) ** 2)
        if loss == "cross_entropy":
            return np.mean([-np.log(w @ p[:, i, label]) for i, label in enumerate(y)])
        votes = [max(sorted(set(s)), key=lambda c: round(w[s == c].sum(), 10)) for s in p.T]
        return np.mean(np.array(votes) != y)

    return loss_of


@pytest.fixture(scope="session")
def cifar(shared):
    folder = shared / "cifar10-predictions"
    labels = pd.read_csv(folder / "labels.csv").label.to_numpy()
    return pd.read_csv(folder / "predictions.csv").to_numpy().T, labels
