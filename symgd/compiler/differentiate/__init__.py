"""Graph in; derivatives out, as terms: values to be added into an array at given indices.

A term such as `g[i + 1] += 2*d[i]` needs no Kronecker deltas, and the same list of terms gives a
dense array, a sparse one or a formula.
"""
