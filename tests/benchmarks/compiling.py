"""Long formulas, whose first result is mostly compiling; and a large matrix."""

import numpy as np
from timing import afresh, race, row, shown

import symgd as sg

STEPS, PEAKS, TERMS, POINTS = 200, 20, 4000, 1000
ROUNDS = 2


def timed(setup, work):
    """The best time of some work in a new process with an empty cache, and its `answer`."""
    script = f"""
import time, numpy as np
{setup}
start = time.perf_counter()
{work}
print(time.perf_counter() - start, *np.ravel(answer))
"""
    runs = (afresh(["-c", script]).stdout.splitlines()[-1].split() for _ in range(ROUNDS))
    duration, *answer = min(list(map(float, words)) for words in runs)
    return duration, np.array(answer)


def pendulum():
    step = "w = w + 0.05*(u[%d] - sin(q) - 0.1*w); q = q + 0.05*w"
    steps = "\n".join(step % k for k in range(STEPS))
    cost = "100*((q - pi)**2 + w**2) + dot(u, u)/20"
    text, start = f"q = 0; w = 0\n{steps}\n{cost}", f"np.full({STEPS}, 0.1)"
    ours, answer = timed(
        "import symgd as sg", f"answer = sg.compile({text!r}, 'u[{STEPS}]').minimize({start}).x"
    )
    try:
        import casadi  # noqa: F401
    except ImportError:
        return
    theirs, expected = timed(
        "from casadi import SX, dot, nlpsol, pi, sin",
        f"""
u, q, w = SX.sym("u", {STEPS}), 0, 0
{steps}
quiet = {{"ipopt.print_level": 0, "ipopt.sb": "yes", "print_time": 0}}
answer = nlpsol("pendulum", "ipopt", {{"x": u, "f": {cost}}}, quiet)(x0={start})["x"].full()
""",
    )
    np.testing.assert_allclose(answer, expected, atol=1e-6)
    title = f"First fit of a pendulum's {STEPS} unrolled steps, compile included"
    row(title, shown(ours), f"CasADi and IPOPT, build included, {theirs / ours:.2f}×")


def many_peaks():
    from scipy.optimize import curve_fit

    setup = f"""
x = np.linspace(0, {5 * PEAKS}, 2000)
truth = np.ravel([[1 + k % 3, 2.5 + 5 * k, 0.6 + k % 4 / 10] for k in range({PEAKS})])
def model(x, *p):
    return sum(a * np.exp(-((x - m) ** 2) / (2 * s**2)) for a, m, s in np.reshape(p, (-1, 3)))
y = model(x, *truth) + np.random.default_rng(0).normal(0, 0.01, len(x))
"""
    text = "y ~ " + " + ".join(f"a{k}*exp(-(x - m{k})^2/(2*s{k}^2))" for k in range(PEAKS))
    names = " ".join(f"a{k} m{k} s{k}" for k in range(PEAKS))
    fit = f"answer = sg.LeastSquares({text!r}, {names!r}).fit(dict(x=x, y=y), truth + 0.1).x"
    duration, answer = timed(f"import symgd as sg{setup}", fit)
    exec(setup, given := {"np": np})
    expected = curve_fit(given["model"], given["x"], given["y"], given["truth"])[0]
    np.testing.assert_allclose(answer, expected, rtol=1e-6)
    row(f"First fit of {PEAKS} peaks, typed out", "", "", shown(duration))


def like_terms():
    term = f"(a*exp(-b*{{k}}/{TERMS}) - {{k % 7}})**2"
    text = f"text = ' + '.join(f{term!r} for k in range(1, {TERMS + 1}))"
    work = "answer = sg.compile(text, 'a b').gradient([1, 0.5])"
    duration, answer = timed(f"import symgd as sg\n{text}", work)
    k = np.arange(1, TERMS + 1)
    decay = np.exp(-0.5 * k / TERMS)
    slopes = 2 * (decay - k % 7) * decay
    np.testing.assert_allclose(answer, [slopes.sum(), -slopes @ k / TERMS])
    row(f"First gradient of {TERMS:,} like terms", "", "", shown(duration))


def gaussian_process():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, POINTS)
    data, at = {"x": x, "y": np.sin(x) + rng.normal(0, 0.1, POINTS)}, np.array([1.2, 0.8, 0.1])
    f = sg.compile(
        "K = a^2*exp(-(x[:, None] - x[None, :])^2/(2*l^2)) + s^2*eye(len(x))\n"
        "(y@inv(K)@y + logdet(K))/2",
        "a l s",
    )
    title = f"Gaussian process likelihood and gradient, n = {POINTS:,}, with `inv` and `logdet`"
    race(title, lambda: f.value_and_gradient(at, data), by_cholesky(at, **data), 1e-8)


def by_cholesky(at, x, y):
    """JAX differentiating through its factor, and with that part derived by hand."""
    try:
        import jax
    except ImportError:
        return {}
    jax.config.update("jax_enable_x64", True)
    jnp, cho_solve = jax.numpy, jax.scipy.linalg.cho_solve

    def covariance(at, x):
        bell = jnp.exp(-((x[:, None] - x) ** 2) / (2 * at[1] ** 2))
        return at[0] ** 2 * bell + at[2] ** 2 * jnp.eye(len(x))

    def likelihood(matrix, y):
        lower = jnp.linalg.cholesky(matrix)
        weights = cho_solve((lower, True), y)
        return y @ weights / 2 + jnp.log(lower.diagonal()).sum(), lower, weights

    @jax.jit
    def by_hand(at, x, y):
        matrix, pull_back = jax.vjp(lambda at: covariance(at, x), at)
        value, lower, weights = likelihood(matrix, y)
        inverse = cho_solve((lower, True), jnp.eye(len(x)))
        return value, pull_back((inverse - jnp.outer(weights, weights)) / 2)[0]

    plain = jax.jit(jax.value_and_grad(lambda at, x, y: likelihood(covariance(at, x), y)[0]))
    return {
        "JAX with Cholesky": lambda: jax.block_until_ready(plain(at, x, y)),
        "JAX with its adjoint by hand": lambda: jax.block_until_ready(by_hand(at, x, y)),
    }
