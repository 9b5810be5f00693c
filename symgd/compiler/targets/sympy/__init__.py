"""Graph in; what a person would write out: SymPy expressions, text and LaTeX.

`derive` gives each derivative as the formula of its general entry, `tidy` shortens it, and the
writers spell it with indices (`scalars`) or in matrix notation (`matrices`).
"""
