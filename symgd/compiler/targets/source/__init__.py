"""What the targets that print source code share: names, expressions, statements and files."""
