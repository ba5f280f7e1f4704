"""Navigation policies, with their environment, training and search."""
