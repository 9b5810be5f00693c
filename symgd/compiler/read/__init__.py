"""SymPy expressions and text in; one graph out, with its symbols, their shapes and its sizes."""
