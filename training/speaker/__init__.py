"""Speakers, which turn a route into an instruction: their inputs, training and decoding."""
