"""Loop nests in; machine code out, through numba's LLVM, with a disk cache.

Kernels are written as LLVM vector instructions, so no loop is left to a vectoriser's judgement.
"""
