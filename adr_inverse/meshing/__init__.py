"""Meshes as plain arrays: generated, read from files, and searched."""
