import numpy as np
import pytest
from scipy.spatial.distance import cdist


@pytest.fixture(scope="session")
def matrix_of():
    """Each kernel's matrix, from its definition."""

    def matrix(x, kernel):
        if kernel == "cosine":
            return 1 - cdist(x, x, "cosine")
        if kernel == "tanimoto":
            return 1 - cdist(x > 0, x > 0, "jaccard")
        if kernel.name == "rbf":
            return np.exp(-cdist(x, x, "sqeuclidean") / (2 * kernel.bandwidth**2))
        return np.exp(-cdist(x, x, "cityblock") / kernel.bandwidth)

    return matrix
