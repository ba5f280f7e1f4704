"""`wayword gpu`: checks and timings of training on a GPU, on generated scans."""
