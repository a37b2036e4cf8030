"""What builds the site, and what the tests of the docs share with it."""
