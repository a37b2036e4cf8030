"""Runnable examples. Each file or folder also works when it is copied out by itself."""
