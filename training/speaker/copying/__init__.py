"""The copying speaker, which names the places along a street route by pointing at them."""
