"""Run a command, then print its seconds and peak bytes on a last line.

Linux counts a parent's memory into its child's peak, so the parent has to be this small.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    status = subprocess.call(sys.argv[1:])
    seconds = time.perf_counter() - start
    print(f"\n{seconds} {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024}")
    sys.exit(status)
