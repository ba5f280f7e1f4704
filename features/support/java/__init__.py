"""Java libraries, fetched by Maven coordinates and run in worker processes."""
