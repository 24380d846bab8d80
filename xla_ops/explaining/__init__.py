"""`explain`: replays a function step by step, to find the line that loses the accuracy."""
