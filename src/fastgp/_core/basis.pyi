from collections.abc import Callable, Sequence

from fastgp._checks import Array

class Basis:
    size: int
    features: int
    def __init__(
        self,
        terms: Sequence[tuple[tuple[int, float, float], ...] | None],
        function: Callable[[Array], Array] | None,
        features: int,
    ) -> None: ...
    def __call__(self, X: Array) -> Array: ...
