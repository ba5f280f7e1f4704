"""The transformer speaker, which can use KEFA's knowledge and alignment."""
