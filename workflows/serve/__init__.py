"""The page on which people type, click and walk."""
