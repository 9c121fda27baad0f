"""The simulation's command line: ``--seeds 10000`` checks many seeds, and ``--seed N`` prints the trace of one."""

import argparse
import logging
import sys
import time
from collections import Counter

from devkit.simulation.simulator import Simulator


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m devkit.simulation", description="Check the guarantees under faults."
    )
    parser.add_argument("--seeds", type=int, default=1000, help="the number of seeds to run (default: 1000)")
    parser.add_argument("--first", type=int, default=0, help="the first seed (default: 0)")
    parser.add_argument("--seed", type=int, help="run only this seed, and print its trace")
    options = parser.parse_args()
    if options.seed is not None:
        logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="        %(message)s")
        simulator = Simulator(options.seed, verbose=True)
        problems = simulator.run()
        print(simulator.plan, *problems, sep="\n")
        return int(bool(problems))

    logging.disable()
    started, failed, inputs = time.process_time(), 0, 0
    faults: Counter[str] = Counter()
    for seed in range(options.first, options.first + options.seeds):
        simulator = Simulator(seed)
        if problems := simulator.run():
            failed += 1
            print(f"--seed {seed}: {problems[0]}", flush=True)
        inputs += simulator.model.input_count
        faults += simulator.faults
    seconds = time.process_time() - started
    print(f"{options.seeds:,} seeds, {inputs:,} inputs, {faults.total():,} faults, {seconds:.0f} s of CPU")
    print(", ".join(f"{name} {count:,}" for name, count in sorted(faults.items())))
    print(f"{failed:,} failed")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
