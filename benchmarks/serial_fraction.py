"""Estimates the serial fraction of a training step of the default network, from its threads' idle time.

Usage: serial_fraction.py [--seconds N] [--batch N] [--threads N]
The median over short intervals excludes preparation and validation. The estimate includes load imbalance and the
latency of waking a thread, and misses the time that a thread spins before it sleeps.
"""

import argparse
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import dimsight

# The default network has its full width with at least 10,000 training images.
IMAGE_COUNT = 12_000
INTERVAL_SECONDS = 1.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    if (thread_count := options.threads) < 2:
        parser.error("--threads must be at least 2")
    images = np.random.default_rng(0).integers(0, 256, (IMAGE_COUNT, 32, 32, 3), np.uint8)
    labels, busy_thread_counts = np.arange(IMAGE_COUNT) % 10, []
    with ThreadPoolExecutor(1) as executor:
        training = executor.submit(
            lambda: dimsight.train(
                images,
                labels,
                time=options.seconds,
                batch=options.batch,
                backbone="none",
                threads=thread_count,
                quiet=True,
            )
        )
        while not training.done():
            wall_start, cpu_start = time.perf_counter(), time.process_time()
            time.sleep(INTERVAL_SECONDS)
            busy_thread_counts.append((time.process_time() - cpu_start) / (time.perf_counter() - wall_start))
        training.result()
    busy_thread_count = statistics.median(busy_thread_counts)
    serial_fraction = (thread_count / busy_thread_count - 1) / (thread_count - 1)
    print(f"{busy_thread_count:.2f} of {thread_count} threads are busy: a serial fraction of {serial_fraction:.1%}")


if __name__ == "__main__":
    main()
