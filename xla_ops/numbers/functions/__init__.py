"""Special and complex functions, from which the catalogue builds its references.

A function named `fast_...` is a *fast form*, on float64 arrays. Most others are *exact forms*, on
single `Real` values: Arb balls, or floats for zeros, infinities and NaN.
"""
