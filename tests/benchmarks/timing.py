"""How contenders are timed and reported."""

import time

import numpy as np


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


def shown(duration):
    unit, scale = next(
        pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)) if duration >= pair[1]
    )
    return f"{duration / (scale or 1e-9):.3g} {unit}"


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def race(title, ours, peers, tolerance=1e-9, target="", floor=None, **timing):
    """Check that all give one answer, then print how many times longer each peer takes."""
    first = seconds(ours)
    answer = np.hstack(ours())
    for name, peer in peers.items():
        gap = abs(np.hstack(peer()) - answer).max() / abs(answer).max()
        assert gap <= tolerance, f"{title}: {name} differs by {gap:.1e}"
    times = best_times({"symgd": ours, **peers, **({"read": floor} if floor else {})}, **timing)
    ratios = [
        f"{name} {times[name] / times['symgd']:.1f}×" for name in sorted(peers, key=times.get)
    ]
    ratios += [f"takes {times['symgd'] / times['read']:.2f}× a bare read"] if floor else []
    row(
        title,
        shown(times["symgd"]),
        "; ".join(ratios),
        target,
        shown(max(first - times["symgd"], 0)),
    )
