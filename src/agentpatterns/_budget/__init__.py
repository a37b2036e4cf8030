"""Counting what a step spends, and stopping it at a limit."""
