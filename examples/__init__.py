"""Runnable examples. Run each from the repository root: `python -m examples.NAME`."""
