"""The demo, on small generated scans."""
