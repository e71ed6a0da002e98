#!/usr/bin/python3
"""Measures Sideband beside no profiler, a bare perf event, perf and gperftools, and then alone.

    bench/compare/run.py BUILD_DIR [PART]...

It needs root, a quiet machine, a build with tests and benchmarks, and the packages of
cmake/install-deps.sh bench. All parts take about twenty minutes.
"""

import os
import sys

import alone
import hooks
import page
import peers
import whole_services
import whole_stacks

PARTS = {"peers": peers.run, "steady": alone.steady, "idle": alone.idle, "host": alone.host,
         "waits": alone.waits, "rate": alone.top_rate, "start": alone.start, "day": alone.day,
         "compiling": alone.compiling, "services": whole_services.run,
         "switching": whole_services.switching, "children": whole_services.children,
         "stacks": whole_stacks.run, "hooks": hooks.run, "page": page.run}

if len(sys.argv) < 2 or not os.path.isdir(sys.argv[1]) or not set(sys.argv[2:]) <= set(PARTS):
    sys.exit(f"{__doc__}\nThe parts are {', '.join(PARTS)}.")
for part in sys.argv[2:] or PARTS:
    PARTS[part](os.path.abspath(sys.argv[1]))
    sys.stdout.flush()
