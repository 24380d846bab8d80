"""Other people's tables of inputs and results."""
