"""Users' data in; checked arrays and the value of every size out. Nothing here changes the data."""
