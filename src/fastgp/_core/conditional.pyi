from collections.abc import Callable

from fastgp._checks import Array
from fastgp._core.basis import Basis
from fastgp._core.kriging import Kriging
from fastgp._core.regression import Regression

class Conditional:
    kriging: Kriging
    features: int
    outputs: int
    @property
    def differentiates(self) -> bool: ...
    def __init__(
        self,
        kriging: Kriging,
        basis: Basis,
        regression: Regression | None,
        outputs: int,
        mean: float | Callable[[Array], Array],
        noise_variance: float,
    ) -> None: ...
