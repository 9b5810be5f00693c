"""Losses of a model's score `s` and a target `y`, as the estimators and the boosters take them."""
