"""Scalar formulas as expressions over the reals, with their derivatives and exact values."""
