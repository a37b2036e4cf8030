"""The factories. Each imports the core, and none imports another."""
