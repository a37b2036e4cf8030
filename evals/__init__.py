"""Evaluations on public data and real models: `make eval DATA=folder`."""
