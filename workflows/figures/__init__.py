"""Tables and pictures for a paper."""
