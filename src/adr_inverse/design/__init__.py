"""Observations that model error cannot reach, and where to put sensors. Works on plain matrices."""
