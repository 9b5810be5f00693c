"""How a column that cannot be read in place is described to the staging routine.

A description is an array of 64-bit words: the entries in a row and the number of segments, then
for each segment its type, its address, its entries in a row, the bytes from one problem to the
next, and the entries from one row and from one entry to the next. A sparse matrix is one segment
of type `SPARSE`, whose last two words are the addresses of its row starts and column numbers.
"""

HEADER_WORDS, SEGMENT_WORDS = 2, 6
TYPES = ("float64", "float32", "int64", "int32", "int16", "int8", "uint8", "uint16")
SPARSE = len(TYPES)
