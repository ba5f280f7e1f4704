"""`wayword check`: judging the instructions of a file, and keeping those that pass."""
