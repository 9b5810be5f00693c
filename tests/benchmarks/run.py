"""Run all benchmarks, or the named ones, and print the manual's table.

python tests/benchmarks/run.py [NAME ...]

Each runs in a process and a cache of its own.
"""

import os
import sys
import tempfile

_ALONE = "--alone"  # runs one benchmark in this process

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("SYMGD_CACHE_DIR", cache)  # empty, so that first calls compile
        import batches
        import boosters
        import compiling
        import constraints
        import derivatives
        import effects
        import equations
        import exported_c
        import fits
        import groups
        import intervals
        import kernels
        import recurrences
        import resources
        import series
        import sparse_fits
        from timing import afresh, row

        benchmarks = [
            *(kernels.logistic, kernels.layouts, kernels.scores, kernels.gaussian, kernels.softmax),
            *(kernels.descent, fits.many_fits, fits.logistic_fit, fits.peak_fit, fits.sparse_fit),
            *(
                fits.network,
                derivatives.calls,
                derivatives.sparse_hessian,
                derivatives.large_formulas,
                derivatives.through_numba,
            ),
            *(intervals.profiles, intervals.bootstrap),
            *(effects.mixed_model, effects.more_groups),
            series.series_branch,
            *(batches.factorisation, batches.deep_network, boosters.focal_objective),
            *(constraints.hanging_chain, constraints.optimal_control),
            *(recurrences.garch, recurrences.kalman, groups.cox, groups.more_choices),
            *(sparse_fits.pose_graph, sparse_fits.group_errors, sparse_fits.sparse_growth),
            *(compiling.pendulum, compiling.many_peaks, compiling.like_terms),
            compiling.gaussian_process,
            *(exported_c.exported_arm, exported_c.exported_reprojection),
            exported_c.exported_cluster,
            *(equations.lotka_volterra, equations.epidemic, equations.compile_time),
            resources.first_fit,
            *(resources.start_up, resources.memory, resources.growth, resources.cluster),
        ]
        by_name = {benchmark.__name__: benchmark for benchmark in benchmarks}
        if sys.argv[1:2] == [_ALONE]:
            by_name[sys.argv[2]]()
            sys.exit()
        if not by_name.keys() >= set(sys.argv[1:]):
            sys.exit(f"The benchmarks are: {' '.join(by_name)}")
        row("Work", "symgd", "How much longer the peers take", "First call")
        row(*["---"] * 4)
        failed = []
        for name in sys.argv[1:] or by_name:
            done = afresh([__file__, _ALONE, name])
            print(done.stdout, end="", flush=True)
            failed += [name] if done.returncode else []
        sys.exit(f"These failed: {' '.join(failed)}" if failed else 0)
