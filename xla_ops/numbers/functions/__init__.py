"""Special and complex functions, each in a fast float64 form and an exact one."""
