"""Python in a process of its own: pytest, and the reproductions that opdiff writes."""

import subprocess
import sys
import time

import psutil

_WITHOUT_OPDIFF = "import runpy, sys; sys.modules['opdiff'] = None; runpy.run_path(sys.argv[1], run_name='__main__')"


def pytest_in(folder, *words):
    """Gives pytest's exit status, and all that it printed."""
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", *words], cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def run_without_opdiff(script, python=sys.executable):
    """Runs a script as if opdiff were not installed."""
    return subprocess.run([python, "-c", _WITHOUT_OPDIFF, script], capture_output=True, text=True)


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
