"""The jobs: the only place where the PDE side meets the Bayesian side."""
