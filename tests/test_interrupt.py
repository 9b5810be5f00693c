"""A real SIGINT stops fits that would otherwise run for days, and their progress is kept."""

import os
import pickle
import signal
import sys
import threading
import time

import numpy as np
import pytest
from processes import run

import symgd as sg
from symgd.solvers import launch, state

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")

DECAY = sg.LeastSquares("y - a*exp(-k*t)", "a k")
START = [1, 0.5]


def decays(*shape):
    t = np.linspace(0, 3, shape[-1])
    return {"t": t, "y": 2 * np.exp(-t) + np.random.default_rng(0).normal(0, 0.05, shape)}


def interrupted(fit):
    """The error from Ctrl-C once `fit(max_iter)` is in its solver, which takes over the signal."""
    fit(2)
    before, over = signal.signal(signal.SIGINT, signal.default_int_handler), threading.Event()

    def press():
        while signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            if over.wait(0.01):
                return
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGINT)

    keyboard = threading.Thread(target=press)
    keyboard.start()
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            fit(10**9)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        over.set()
        keyboard.join()
        signal.signal(signal.SIGINT, before)
    assert isinstance(caught.value, sg.Interrupted)
    return caught.value


@pytest.mark.parametrize(
    ("rows", "method"),
    [(300, sg.GD(lr=1e-7)), (1_000_000, sg.GD(lr=1e-3)), (20_000, sg.Adam(lr=1e-7))],
    ids=["small", "threaded", "batches"],
)
def test_a_fit_stops_and_resumes(rows, method):
    data = decays(rows)
    error = interrupted(
        lambda steps: DECAY.fit(data, START, method=method, max_iter=steps, tol=0, threads=2)
    )
    fit, objective = error.fit, DECAY.bind(data)
    assert fit.status == "interrupted"
    assert fit.iterations > 0
    assert fit.loss == pytest.approx(objective(fit.x), rel=1e-12)
    assert fit.loss < objective(START)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(error)).fit.x, fit.x)
    resumed = DECAY.fit(data, fit.x)
    assert resumed.converged
    np.testing.assert_allclose(resumed.x, DECAY.fit(data, START).x, rtol=1e-6)


def test_ctrl_c_on_a_full_buffer_keeps_the_history(monkeypatch):
    answer = launch._Launch._answer

    def pressed_first(self, request, *addresses):
        if request == state.FLUSH_HISTORY:
            self.interrupts.keep(KeyboardInterrupt())
        answer(self, request, *addresses)

    options = {"data": decays(30), "start": START, "method": sg.GD(lr=1e-7), "tol": 0}
    expected = DECAY.fit(max_iter=state.HISTORY_LENGTH - 1, **options)
    monkeypatch.setattr(launch._Launch, "_answer", pressed_first)
    with pytest.raises(sg.Interrupted) as caught:
        DECAY.fit(max_iter=10**6, **options)
    np.testing.assert_array_equal(caught.value.fit.history.loss, expected.history.loss)


def test_many_fits_stop_and_resume():
    data = decays(50, 100)
    options = {"method": sg.GD(lr=1e-7), "tol": 0, "threads": 2}
    fits = interrupted(lambda steps: DECAY.fit_many(data, START, max_iter=steps, **options)).fit
    assert set(fits.status) == {"interrupted"}
    assert (fits.x != START).any()
    resumed = DECAY.fit_many(data, fits.x)
    assert resumed.converged.all()
    np.testing.assert_allclose(resumed.x, DECAY.fit_many(data, START).x, rtol=1e-6)


def test_ctrl_c_leaves_no_task_running_on_memory_that_is_freed():
    run("""
        import signal, threading, time
        from symgd.runtime.threads import run_tasks

        signal.signal(signal.SIGINT, signal.default_int_handler)
        begun, ended = threading.Event(), []

        def task(number):
            if threading.current_thread() is threading.main_thread():
                begun.wait()
                return
            begun.set()
            for _ in range(2):
                time.sleep(0.2)
                os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.2)
            ended.append(number)

        try:
            run_tasks(task, 2, 2)
        except KeyboardInterrupt:
            assert ended
    """)
