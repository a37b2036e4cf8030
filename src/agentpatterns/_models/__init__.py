"""Talking to a model: a clean history, readable replies, transient errors."""
