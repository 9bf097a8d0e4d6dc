"""The statistical model behind `run`, and its sampler. docs/model.md states the model on one page."""
