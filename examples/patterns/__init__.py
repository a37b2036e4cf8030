"""One short program for each pattern: `python examples/patterns/router.py`.

Each pattern's page in the docs has a copy of its file, and a test keeps the two the same.
"""
