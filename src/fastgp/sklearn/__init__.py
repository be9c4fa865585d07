"""fastgp as a scikit-learn estimator. It needs the `sklearn` extra."""

from fastgp.sklearn._regressor import GaussianProcessRegressor

__all__ = ["GaussianProcessRegressor"]
