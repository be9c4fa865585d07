"""Ways to condition. `solver=None` picks the fastest exact one."""

from fastgp.solvers._base import Solver
from fastgp.solvers._dense import Dense
from fastgp.solvers._inducing import Inducing
from fastgp.solvers._state_space import StateSpace
from fastgp.solvers._vecchia import Vecchia
from fastgp.solvers._weight_space import WeightSpace

__all__ = ["Dense", "Inducing", "Solver", "StateSpace", "Vecchia", "WeightSpace"]
