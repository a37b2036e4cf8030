"""Running checks on a step's words, and the ready-made ones of `agentpatterns.checks`."""
