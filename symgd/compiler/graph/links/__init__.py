"""Rows that see other rows: recurrences, sums over groups and running sums.

Each is a *link*: an equation `symbol = L(term)`, where L moves or adds up values among the rows of
a group. L is linear, but for a maximum, so a link's tangent is a link of the same kind and its
adjoint is one of the transposed kind. Derivatives of any order are thus made of links again.

Links whose terms hold each other's symbols are a recurrence. In a graph they are tied into one
closed node, whose operands are the parts of the terms that hold none of those symbols.
"""
