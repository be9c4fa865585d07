"""What `solver=None` means."""

from fastgp._checks import Array
from fastgp._core.program import Program
from fastgp.solvers._base import Solver
from fastgp.solvers._dense import Dense
from fastgp.solvers._weight_space import WeightSpace

_DENSE, _WEIGHT_SPACE = Dense(), WeightSpace()


def choose(solver: object, program: Program | None, X: Array) -> Solver:
    """The user's solver, or else the fastest exact one."""
    if solver is None:
        return _WEIGHT_SPACE if program is None else _DENSE
    if not isinstance(solver, Solver):
        raise TypeError(
            f"solver must be None or made from fastgp.solvers, as Dense() is, not {solver!r}."
        )
    return solver
