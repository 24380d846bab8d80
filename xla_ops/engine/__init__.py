"""The one loop, and its pieces: a target, a reference, inputs, a metric and a tally."""
