"""The entries of the table of operations, with a file for each family."""
