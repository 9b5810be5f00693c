"""Differential equations in the loop form.

All the states and sensitivities that a function needs of one system are gathered into one solve.
It takes the rows in turn, and starts again only where the inputs change.
"""
