import subprocess
import sys
from pathlib import Path


def test_the_check_of_a_gpu_passes_on_the_cpu():
    command = [sys.executable, "-m", "benchmarks.gpu", "cpu"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("differs by")) == (0, 15), done.stdout + done.stderr
