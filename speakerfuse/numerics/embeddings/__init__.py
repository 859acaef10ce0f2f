"""Speaker embeddings, their extractors and their scoring back ends."""
