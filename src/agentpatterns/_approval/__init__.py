"""Requests for a decision by a person, and the keys that make their actions safe to repeat."""
