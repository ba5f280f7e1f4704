"""What the families of models share in reading the store."""
