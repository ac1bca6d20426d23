from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def cases():
    return Path(__file__).parent / "cases"
