"""The KEFA speaker's inputs, training and decoding. Its network is in ``models``."""
