"""Calling a model: its tools, structured replies and transient errors."""
