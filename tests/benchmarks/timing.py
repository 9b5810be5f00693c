"""How contenders are timed and reported."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

# Set to a row's title in a process that is only to time that row's first call.
_ONLY_FIRST_CALL = "SYMGD_BENCHMARK_FIRST_CALL"
_SETTLED = 2.0  # seconds of calls without a compile, after which none is expected
_raced = []  # the titles of this process's rows so far


def best_times(contenders, rounds=5, pause=0.05, burst=0.15):
    """Each contender's best time for one call.

    They take turns, with a pause in which the last one's idle threads stop spinning. A turn repeats
    the call for `burst` seconds.
    """
    best = dict.fromkeys(contenders, np.inf)
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(pause)
            repeats = 1 if best[name] > 1e-4 else 100
            end = time.perf_counter() + burst
            while True:
                best[name] = min(best[name], seconds(call, repeats) / repeats)
                if time.perf_counter() > end:
                    break
    return best


def seconds(call, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return time.perf_counter() - start


def peak_bytes(call):
    """Of NumPy's arrays. qdldl's own copy of the factor, which grows as ours does, is not seen."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def shown(duration):
    unit, scale = next(
        pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)) if duration >= pair[1]
    )
    return f"{duration / (scale or 1e-9):.3g} {unit}"


def row(work, duration, comparison, first_call=""):
    print(f"| {work} | {duration} | {comparison} | {first_call} |", flush=True)


def afresh(arguments, **settings):
    """Run Python in a new process with an empty cache, and return what it prints."""
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | settings | {"SYMGD_CACHE_DIR": cache}
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=settings, stdout=subprocess.PIPE, text=True)


def _cached():
    return set(Path(os.environ["SYMGD_CACHE_DIR"]).rglob("*"))


def _compiling_calls(call):
    """The times of the first call and of each later one that compiled, as for a solver.

    There are none if the cache was not empty to begin with.
    """
    times, cached = [], _cached()
    was_empty, settled = not any(path.is_file() for path in cached), np.inf
    while time.perf_counter() < settled:
        duration = seconds(call)
        if (now := _cached()) != cached or not times:
            times.append(duration)
            cached, settled = now, time.perf_counter() + _SETTLED
    return times if was_empty else []


def race(title, ours, peers, tolerance=1e-9, *, floor=None, **timing):
    """Check that all give one answer, then print how many times longer each peer takes."""
    if wanted := os.environ.get(_ONLY_FIRST_CALL):
        if wanted == title:
            print("\nfirst calls:", *_compiling_calls(ours))
            sys.exit()
        return
    firsts = _compiling_calls(ours)
    if _raced:  # the earlier rows have filled this process's cache
        again = afresh(sys.argv, **{_ONLY_FIRST_CALL: title})
        again.check_returncode()
        firsts = list(map(float, again.stdout.rpartition("first calls:")[2].split()))
    _raced.append(title)
    answer = np.hstack(ours())
    for name, peer in peers.items():
        gap = abs(np.hstack(peer()) - answer).max() / abs(answer).max()
        assert gap <= tolerance, f"{title}: {name} differs by {gap:.1e}"
    times = best_times({"symgd": ours, **peers, **({"read": floor} if floor else {})}, **timing)
    ratios = [
        f"{name} {_ratio(times[name] / times['symgd'])}" for name in sorted(peers, key=times.get)
    ]
    ratios += [f"takes {times['symgd'] / times['read']:.2f}× a bare read"] if floor else []
    extra = sum(max(first - times["symgd"], 0) for first in firsts)
    row(title, shown(times["symgd"]), "; ".join(ratios), shown(extra) if firsts else "")


def _ratio(ratio):
    return f"{ratio:.1f}×" if ratio >= 1.1 else f"{ratio:.2f}×"
