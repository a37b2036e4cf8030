"""A support bot for Crumb & Co., a bakery. Start reading at `graph.py`."""
