"""Image decoding, and the store of decoded images."""
