"""The `Dataset` type, its groups and its splits."""
