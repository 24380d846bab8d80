"""The right answer that `like` stands for."""
