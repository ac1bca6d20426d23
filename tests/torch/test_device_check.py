import subprocess
from pathlib import Path


def test_the_check_of_a_gpu_passes_on_the_cpu(python):
    command = python("import runpy; runpy.run_module('benchmarks.gpu', run_name='__main__')", "cpu")
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("differs by")) == (0, 15), done.stdout + done.stderr
