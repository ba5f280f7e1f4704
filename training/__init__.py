"""Models, with their training and decoding. They read only the store."""
