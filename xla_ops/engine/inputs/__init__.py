"""What a function is tried on."""
