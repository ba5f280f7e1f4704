"""People's ratings of scored items, and how well each metric agrees with them."""
