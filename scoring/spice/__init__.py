"""SPICE (Anderson et al. 2016): the official parser's tuples, matched in DuckDB."""
