"""What looks after a work folder: its status, its checks and its garbage."""
