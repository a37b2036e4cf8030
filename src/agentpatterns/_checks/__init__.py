"""The ready-made checks, which `agentpatterns.checks` exports."""
