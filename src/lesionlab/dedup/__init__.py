"""Near-duplicate image search."""
