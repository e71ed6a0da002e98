#!/usr/bin/python3
"""Measures Sideband beside no profiler, the kernel's floor, and other profilers.

    bench/compare/run.py BUILD_DIR [PART]...

It needs root, a quiet machine, a build with tests and benchmarks, and the packages of
cmake/install-deps.sh bench. All parts take about twenty minutes.

ASYNC_PROFILER may be the path of libasyncProfiler.so, and OTHER_SIDEBAND that of another
release's tool, to compare with.
"""

import functools
import multiprocessing
import os
import sys

import alone
import cost
import hooks
import page
import whole_services
import whole_stacks

PARTS = {"cost": cost.run, "hooks": hooks.run, "day": alone.day, "page": page.run,
         "services": whole_services.run, "stacks": whole_stacks.run, "host": alone.host,
         "waits": alone.waits, "rate": alone.top_rate, "start": alone.start,
         "compiling": alone.compiling}
ROWS = {name: functools.partial(cost.run, names=(name,)) for name in cost.ROWS}

if len(sys.argv) < 2 or not os.path.isdir(sys.argv[1]) or set(sys.argv[2:]) - set(PARTS | ROWS):
    sys.exit(f"{__doc__}\nThe parts are {', '.join(PARTS)}.\n"
             f"These are some rows of the part cost: {', '.join(ROWS)}.")
for part in sys.argv[2:] or PARTS:
    # A program's peak of memory includes its parent's, so no part may leave that large.
    process = multiprocessing.Process(target=(PARTS | ROWS)[part],
                                      args=(os.path.abspath(sys.argv[1]),))
    process.start()
    process.join()
    if process.exitcode != 0:
        sys.exit(1)
