"""One loss from many threads and processes, and the same bits from any number of threads."""

import multiprocessing
import operator
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from processes import HANG_SECONDS, run

import symgd as sg
from symgd.runtime.threads import thread_count

VARIABLES = ("SYMGD_NUM_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS")
LOGISTIC = sg.Loss("log(1 + exp(-y*dot(w, x)))", "w")
DECAY = sg.LeastSquares("y - a*exp(-k*t)", "a k")
AT = np.linspace(-0.5, 0.5, 8)
needs_linux = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")


def classes(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, len(AT)))
    return {"x": x, "y": np.sign(x @ AT + rng.logistic(size=rows))}


def decays(*shape):
    t = np.linspace(0, 3, shape[-1])
    return {"t": t, "y": 2 * np.exp(-t) + np.random.default_rng(0).normal(0, 0.05, shape)}


@pytest.fixture(scope="module")
def large():
    data = classes(400_003)
    evaluator = LOGISTIC.bind(data)._bound.evaluator(flat_length=len(AT))
    assert len(evaluator.plan("value").bounds) > 4, "the rows must make several chunks"
    return data


def together(work, count=8):
    """The results of threads that all begin at once."""
    barrier = threading.Barrier(count)

    def begin(number):
        barrier.wait(HANG_SECONDS)
        return work(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(begin, range(count)))


def test_threads_share_an_objective_from_its_first_compile(large):
    objective = sg.Loss("cosh(y - dot(w, x)/7)", "w").bind(large, threads=3)
    for number, gradient in enumerate(together(lambda k: objective.gradient(k * AT))):
        slopes = -np.sinh(large["y"] - large["x"] @ (number * AT) / 7) / 7
        np.testing.assert_allclose(gradient, slopes @ large["x"] / len(slopes), atol=1e-12)


def test_threads_share_a_function_with_their_own_sizes_and_constants():
    f = sg.compile("c*sum(w**2)", "w")
    found = together(lambda k: {f(np.ones(k + 1), {"c": k}) for _ in range(200)})
    assert found == [{k * (k + 1)} for k in range(8)]


def test_threads_fit_one_loss_to_their_own_data():
    def estimates(number):
        fit = LOGISTIC.fit(classes(500 + 20_000 * number, number))
        return fit.x.tolist(), fit.stderr["w"].tolist()

    assert together(estimates) == [estimates(number) for number in range(8)]


def test_threads_may_be_the_first_to_load_shared_routines():
    run("""
        import gc
        from concurrent.futures import ThreadPoolExecutor

        t = np.linspace(0, 3, 50, dtype="f4")
        loss = sg.LeastSquares("y - a*exp(-k*t)", "a k")

        def work(a):
            data = {"t": t, "y": a*np.exp(-t)}
            return loss.bind(data), loss.fit(data, [1, 0.5]).x

        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(work, range(1, 9)))
        gc.collect()
        for a, (objective, x) in enumerate(results, 1):
            np.testing.assert_allclose([x, work(a)[1]], [[a, 1]] * 2, rtol=1e-6)
            assert objective(x) < 1e-12
    """)


def test_derivatives_have_the_same_bits_for_any_thread_count(large):
    def everything(threads):
        f = LOGISTIC.bind(large, threads=threads)
        return np.r_[f(AT), f.gradient(AT), f.hessian(AT).ravel(), f.hvp(AT, AT)].tobytes()

    assert len({everything(threads) for threads in (1, 2, 3, 16)}) == 1


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "lbfgs"}, {"method": sg.Adam(batch_size=4096), "max_iter": 2, "tol": 0}],
    ids=["auto", "lbfgs", "adam"],
)
def test_fits_have_the_same_bits_for_any_thread_count(large, options):
    fits = [LOGISTIC.fit(large, threads=threads, **options) for threads in (1, 2, 7)]
    assert len({np.r_[f.x, f.history.loss, f.stderr["w"]].tobytes() for f in fits}) == 1


def test_many_fits_have_the_same_bits_for_any_thread_count():
    fits = [DECAY.fit_many(decays(500, 20), [1, 0.5], threads=threads) for threads in (1, 2, 7)]
    assert len({np.r_[f.x.ravel(), f.loss, f.stderr["k"]].tobytes() for f in fits}) == 1


@needs_linux
def test_the_default_thread_count_follows_affinity_and_environment(monkeypatch):
    cores = os.sched_getaffinity(0)
    for variable in VARIABLES:
        monkeypatch.delenv(variable, raising=False)
    assert thread_count(None) == len(cores)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert (thread_count(None), thread_count(5)) == (1, 5)
    finally:
        os.sched_setaffinity(0, cores)
    for variable in VARIABLES:
        for value, count in (("1", 1), ("1,4", 1), *((v, len(cores)) for v in ("9999", "0", "x"))):
            monkeypatch.setenv(variable, value)
            assert (thread_count(None), thread_count(5)) == (count, 5)
        monkeypatch.delenv(variable)


@needs_linux
def test_no_more_threads_start_than_are_allowed():
    script = """
        import threading
        loss = sg.LeastSquares("y - a*exp(-k*t)", "a k")
        t = np.linspace(0, 3, 500_000)
        data = {"t": t, "y": 2*np.exp(-t) + 0.01*np.sin(99*t)}
        stack = {"t": t[::10_000], "y": np.tile(data["y"][::10_000], (100, 1))}

        def work(**threads):
            loss.bind(data, **threads).gradient([1, 1])
            loss.fit(data, [1, 0.5], **threads).summary()
            loss.fit_many(stack, [1, 0.5], **threads).stderr
            return sum(thread.name.startswith("symgd_") for thread in threading.enumerate())

        assert work(threads=1) == 0
        os.environ["OMP_NUM_THREADS"] = "1"
        assert work() == 0
        del os.environ["OMP_NUM_THREADS"]
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        assert work() == 0
        assert work(threads=3) >= 2
    """
    run(script, SYMGD_NUM_THREADS="", NUMBA_NUM_THREADS="")


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2"])
def test_a_thread_count_that_is_not_one_is_refused(threads):
    with pytest.raises(sg.SymgdError, match="threads must be"):
        DECAY.fit(decays(10), threads=threads)


@needs_linux
def test_forked_children_work_though_the_parent_is_busy_in_threads():
    run("""
        import faulthandler, itertools, threading
        x = np.linspace(0, 1, 1_000_000)
        loss = sg.LeastSquares("x*x - exp(a*x)", "a")
        objective = loss.bind({"x": x}, threads=4)
        expected, done = loss.fit({"x": x}, threads=4).x, threading.Event()
        slope = objective.gradient([0.5])

        def stay_busy():
            for k in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
                sg.Loss(" + ".join(f"sin({j}*a + {k})" for j in range(50)), "a")
                sg.compile(f"a**{k % 5}", "a")([1.0])
                objective.gradient([0.5])

        threading.Thread(target=stay_busy, daemon=True).start()
        for child in range(3):
            if os.fork() == 0:
                faulthandler.dump_traceback_later(60, exit=True)
                assert objective.gradient([0.5]) == slope
                assert loss.fit({"x": x}, threads=4).x == expected
                assert sg.compile(f"b*b + {child}*b", "b").gradient([0.0]) == child
                os._exit(0)
            assert os.wait()[1] == 0
        done.set()
    """)


def test_work_at_exit_needs_no_new_threads():
    script = """
        import atexit
        objective = sg.Loss("exp(a*x)", "a").bind({"x": np.ones(2_000_000)}, threads=2)
        objective([0.0])
        atexit.register(lambda: print(objective([0.0])))
    """
    assert run(script) == "1.0"


def calls():
    """Pairs of an object and what to ask of it, which return numbers or a fit."""
    data = decays(40)
    return [
        (DECAY, operator.methodcaller("fit", data, [1, 0.5])),
        (DECAY, operator.methodcaller("fit_many", decays(5, 40), [1, 0.5])),
        (DECAY.bind(data), operator.methodcaller("gradient", [1, 0.5])),
        (sg.compile("a*sin(b)", "a b"), operator.methodcaller("hessian", [1, 0.5])),
        (DECAY.fit(data, [1, 0.5]), operator.methodcaller("predict", "a*exp(-k*t)", data)),
    ]


def assert_as_here(results, pairs):
    for found, (subject, call) in zip(results, pairs, strict=True):
        expected = call(subject)
        if isinstance(expected, np.ndarray):
            np.testing.assert_array_equal(found, expected)
        else:
            np.testing.assert_equal([found.x, found.stderr], [expected.x, expected.stderr])


def test_everything_travels_to_a_spawned_process_and_back():
    pairs = calls()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        results = pool.starmap_async(operator.call, [pair[::-1] for pair in pairs])
        assert_as_here(results.get(HANG_SECONDS), pairs)


def test_joblib_workers_agree_and_share_the_cores():
    pairs = calls()
    with joblib.Parallel(2, timeout=HANG_SECONDS) as parallel:
        assert_as_here(parallel(joblib.delayed(call)(subject) for subject, call in pairs), pairs)
        (count,) = parallel([joblib.delayed(thread_count)(None)])
    assert count <= max(thread_count(None) // 2, 1) or any(map(os.environ.get, VARIABLES))


def test_a_pickled_fit_leaves_its_data_behind(large):
    assert len(pickle.dumps(LOGISTIC.fit(large))) < 20_000
