"""Views of records, for people and for CI systems."""
