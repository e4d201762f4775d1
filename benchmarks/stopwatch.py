"""Wall time and peak memory of a command and every process under it."""

import contextlib
import json
import math
import subprocess
import tempfile
import time

import psutil

SAMPLE_SECONDS = 0.5


def measure(command, env, limit=math.inf) -> dict[str, float]:
    """Run the command. If its last line of output is a JSON object, that joins the figures.

    A command that is still running after `limit` seconds is stopped, and marked so.
    """
    command = list(map(str, command))
    family: set[psutil.Process] = set()
    peak = driver_peak = 0
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = psutil.Popen(command, stdout=output, stderr=errors, env=env)
        while True:
            with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                status = process.wait(SAMPLE_SECONDS)
                break
            if time.perf_counter() - started > limit:
                running = [*process.children(recursive=True), process]
                for each in running:
                    each.terminate()
                psutil.wait_procs(running, timeout=120)
                return {"whole": limit, "work": limit, "peak_gb": peak / 1e9, "stopped": 1}
            with contextlib.suppress(psutil.Error):
                family.update(process.children(recursive=True))
                own = process.memory_info().rss
                rest = sum(each.memory_info().rss for each in family if each.is_running())
                peak, driver_peak = max(peak, own + rest), max(driver_peak, own)
        seconds = time.perf_counter() - started
        # A JVM that is still shutting down would slow the next command.
        psutil.wait_procs(list(family), timeout=120)
        output.seek(0)
        errors.seek(0)
        if status:
            raise RuntimeError(f"{' '.join(command)} failed:\n{errors.read()[-3000:]}")
        last = (output.read().splitlines() or [""])[-1]
    figures = {"whole": seconds, "peak_gb": peak / 1e9, "driver_gb": driver_peak / 1e9}
    return figures | (json.loads(last) if last.startswith("{") else {})
