"""Prints the seconds of a sweep of exp, and the CPU seconds of the thread that adds up its tallies."""

import json
import time

import xla_ops

start, in_main_thread = time.perf_counter(), time.thread_time()
xla_ops.measure("exp", inputs="all")
print(json.dumps([time.perf_counter() - start, time.thread_time() - in_main_thread]))
