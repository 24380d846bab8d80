"""References: what the right result is, for whatever the caller passed as `like`."""
