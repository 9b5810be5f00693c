"""A stand-alone file of functions on whole arrays, which needs no loops."""
