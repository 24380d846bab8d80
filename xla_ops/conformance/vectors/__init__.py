"""Reads and replays test vectors: other projects' files of inputs and expected results."""
