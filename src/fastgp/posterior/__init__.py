"""The posterior, in the user's shapes and names. Each of its calls has a module of its own."""

from fastgp.posterior._arguments import checked_noise, per_output
from fastgp.posterior._component import Component
from fastgp.posterior._leave_one_out import leave_one_out
from fastgp.posterior._posterior import Posterior, condition, load, solve

__all__ = [
    "Component",
    "Posterior",
    "checked_noise",
    "condition",
    "leave_one_out",
    "load",
    "per_output",
    "solve",
]
