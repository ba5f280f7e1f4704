"""How a trained speaker's instruction is found: search, sampling, MBR decoding and reranking."""
