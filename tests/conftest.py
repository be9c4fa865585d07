import numpy as np
import pytest
from hypothesis import settings

from fastgp._core import triangle

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["registers", "blas"])
def panels(request, monkeypatch):
    """Runs a test on both kinds of panel, whatever its size."""
    monkeypatch.setattr(triangle, "blas_size", 1 if request.param == "blas" else 10**9)
