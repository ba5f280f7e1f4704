"""What is computed from images: rendered views, their features and their objects."""
