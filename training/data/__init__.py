"""What the model types share in reading the store."""
