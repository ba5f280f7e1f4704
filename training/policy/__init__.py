"""The navigation policies' environment, training and search. Their networks are in ``models``."""
