"""Learning hyperparameters: the likelihood, and its optimisation."""
