"""Order stock with boosted trees, when a lost sale costs four times as much as a leftover."""

import numpy as np
from lightgbm import LGBMRegressor

from symgd.boosting import Objective

rng = np.random.default_rng(0)
X = rng.uniform(size=(3000, 3))
demand = rng.gamma(4, 5 + 20 * X[:, 0] * X[:, 1])
past, future = slice(2000), slice(2000, None)

cost = Objective("lost*max(y - s, 0) + leftover*max(s - y, 0)", {"lost": 4, "leftover": 1})
trees = LGBMRegressor(n_estimators=50, num_leaves=8, n_jobs=1, verbose=-1)
by_cost = cost.metric(demand[future], cost.fit(trees, X[past], demand[past]).predict(X[future]))
by_mean = cost.metric(demand[future], trees.fit(X[past], demand[past]).predict(X[future]))

print(f"Cost a day: {by_mean:.1f} when ordering the mean, {by_cost:.1f} when trained on the cost")
assert by_cost < 0.9 * by_mean
