"""Downloading the public inputs into the layout that the packaged recipes expect."""
