"""Minima under constraints. Uno searches, and the verdict on its end point is ours."""
