"""Number formats, rounding, values as text, and exact functions. Nothing here imports JAX.

A `Reference` gives a function's meaning in two forms. The *fast form* is NumPy or SciPy code in
float64, with a bound on its error. The *exact form* computes in Arb's ball arithmetic, and is used
wherever the fast form cannot decide how a result rounds.
"""
