"""One short program for each of the six basic patterns: `python -m examples.patterns.router`.

The part of each file between the `--8<--` comments is shown in the docs, and runs by itself.
"""
