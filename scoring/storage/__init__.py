"""Where scores and cached parses are kept, and the SQL views over them."""
