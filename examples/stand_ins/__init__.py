"""Rules that play the chat model of each example when there is no real one. Do not copy them."""
