"""The kinds of value that a program can run on."""
