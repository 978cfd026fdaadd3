"""Runs the named benchmarks, or all of them. Nothing else should be running."""

import argparse

from benchmarks import encoders, quality, scaling, speed

BENCHMARKS = {
    each.__name__: each
    for each in (
        *(speed.standard, speed.kernel, speed.encoded, speed.outside),
        *(scaling.chunks, scaling.limits, quality.models, quality.passes, encoders.encoders),
    )
}

parser = argparse.ArgumentParser(
    "python -m benchmarks",
    description=__doc__,
    epilog="\n".join(f"{name:<10}{each.__doc__}" for name, each in BENCHMARKS.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument("names", nargs="*", metavar="NAME")
parser.add_argument("--repeats", type=int, default=3, help="runs of each process, of which the middle one counts")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(BENCHMARKS):
    parser.error(f"no benchmark is called {', '.join(unknown)}")
for name in arguments.names or BENCHMARKS:
    print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
    BENCHMARKS[name](arguments.repeats)
