"""The commands. Each loads its heavy libraries only when it runs."""
