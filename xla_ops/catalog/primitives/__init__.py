"""Records of the primitives that are not elementwise ops of the catalogue."""
