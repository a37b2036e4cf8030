"""The library measured against hand-written graphs. Run `python -m benchmarks [names...]`."""
