"""The warnings that fastgp gives."""


class NumericalWarning(UserWarning):
    """A problem was too ill-conditioned to solve as posed, and the remedy changed the answer."""


class ConvergenceWarning(UserWarning):
    """An optimiser stopped before it had converged."""
