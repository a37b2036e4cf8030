"""LangGraph patterns that stay correct and bounded however they are combined."""
