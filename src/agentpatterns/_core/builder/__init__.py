"""The builder that turns declared nodes into a compiled pattern."""
