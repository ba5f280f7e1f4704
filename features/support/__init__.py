"""The plumbing that every part uses: errors, settings, files, progress, devices and Java."""
