"""Results as files, figures and pages. Nothing here computes a statistic."""
