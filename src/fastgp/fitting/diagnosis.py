"""Whether a search ended somewhere that can be trusted."""

import numpy as np

from fastgp.fitting.objective import Objective
from fastgp.fitting.optimiser import Summit


def failure(objective: Objective, summit: Summit, tolerance: float, restarted: bool) -> str | None:
    """Why the result cannot be trusted, if it cannot."""
    theta, box = summit.theta, objective.box
    slope = summit.gradient * box.steps
    held = np.where(slope > 0, theta >= box.high, theta <= box.low)
    # On data that the model reproduces exactly, the likelihood has no top, and needs none.
    steep = (np.abs(slope) > 1) & (objective.noise_share(theta) > 1e-13)
    harmless = np.where(slope > 0, objective.lengthscales, objective.noise) > 0
    escaping = held & steep & ~harmless & (np.abs(theta - objective.typical) > 15)
    if escaping.any():
        return (
            f"{objective.names[escaping.argmax()]} ran to the limit of the search, many orders "
            "of magnitude from the data's scale. The kernel or the mean may not suit the data."
        )
    if summit.remaining > max(1, 10 * tolerance) and (steep & ~held).any():
        return (
            f"the likelihood was still rising along "
            f"{objective.names[np.abs(slope * ~held).argmax()]} when the search stalled. A "
            "Custom kernel must be smooth in its parameters, and valid at all their values "
            "unless they are Bounded. Otherwise, try other starting values or more restarts."
        )
    if not restarted and objective.starts_elsewhere:
        gap = objective(np.clip(objective.typical, box.low, box.high))[0] - summit.value
        if gap > 2:
            return (
                f"from the starting values given it ended {gap:.3g} nats below a plain guess "
                "from the data's scales. Omit those values, or allow restarts."
            )
    return None
