"""What a formula can be printed as: LLVM, numba's Python, stand-alone files, and SymPy."""
