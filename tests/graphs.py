"""Large problems whose Hessians are sparse, for the tests and the benchmarks."""

import numpy as np

import symgd as sg

POSES = sg.LeastSquares(
    """
    c = cos(P[i, 2]); s = sin(P[i, 2]); u = P[j, 0] - P[i, 0]; v = P[j, 1] - P[i, 1]
    [(c*u + s*v - dx)/0.05, (c*v - s*u - dy)/0.05, (P[j, 2] - P[i, 2] - turn)/0.01]
    """,
    "P[n,3]",
)


def pose_residuals(poses, data):
    """The same, in NumPy: a column for each edge."""
    angle, (u, v, change) = poses[data["i"], 2], (poses[data["j"]] - poses[data["i"]]).T
    c, s = np.cos(angle), np.sin(angle)
    along, across = c * u + s * v - data["dx"], c * v - s * u - data["dy"]
    return np.array([along / 0.05, across / 0.05, (change - data["turn"]) / 0.01])


def pose_graph(count, seed=0):
    """A robot's walk through a grid of streets, which closes a loop wherever it has been before.

    Returns the edges, the poses by dead reckoning, and `fixed` for the first pose.
    """
    rng, side = np.random.default_rng(seed), round(count**0.5)
    truth, last_seen, edges = np.zeros((count, 3)), {}, []
    for k in range(1, count):
        x, y, angle = truth[k - 1]
        angle += rng.choice([0, 0, 0, 1, -1]) * np.pi / 2
        while max(abs(x + np.cos(angle)), abs(y + np.sin(angle))) > side / 2:
            angle += np.pi / 2
        truth[k] = round(x + np.cos(angle)), round(y + np.sin(angle)), angle
        place = tuple(truth[k, :2])
        edges += [(k - 1, k)] + [(last_seen.get(place), k)] * (place in last_seen)
        last_seen[place] = k
    data = dict(zip("ij", np.transpose(edges), strict=True)) | {"dx": 0, "dy": 0, "turn": 0}
    noisy = pose_residuals(truth, data) + rng.normal(size=(3, len(edges)))
    data |= {"dx": 0.05 * noisy[0], "dy": 0.05 * noisy[1], "turn": 0.01 * noisy[2]}
    odometry = np.diff(data["j"], prepend=0) > 0
    angles = np.append(0, np.cumsum(data["turn"][odometry]))
    steps = (data["dx"] + 1j * data["dy"])[odometry] * np.exp(1j * angles[:-1])
    places, fixed = np.append(0, np.cumsum(steps)), np.full((count, 3), np.nan)
    fixed[0] = 0
    return data, {"P": np.column_stack([places.real, places.imag, angles])}, {"P": fixed}


def group_effects(groups, seed=0):
    """Five rows for each group on average, with a covariate. No group is empty."""
    rng = np.random.default_rng(seed)
    g = np.append(np.arange(groups), rng.integers(groups, size=4 * groups))
    x = rng.normal(size=len(g)) + g % 3
    return {"g": g, "x": x, "y": np.sin(g) + 2 * x + rng.normal(size=len(g))}


def within_errors(data):
    """The errors of a and b in y - a[g] - b*x, in closed form."""
    g, counts = data["g"], np.bincount(data["g"])
    means = np.bincount(g, data["x"]) / counts
    x, y = data["x"] - means[g], data["y"] - (np.bincount(g, data["y"]) / counts)[g]
    noise = ((y - x * (x @ y) / (x @ x)) ** 2).sum() / (len(g) - len(counts) - 1)
    return np.sqrt(noise * np.append(1 / counts + means**2 / (x @ x), 1 / (x @ x)))
