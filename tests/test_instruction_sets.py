"""The numerical tests again, at each slower instruction set that this processor can run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from fastgp._core import SIMD
from fastgp._core.cpu import supported

VECTORISED = ["test_kernels.py", "test_condition.py", "test_likelihood.py", "test_hard_cases.py"]


def run_python(level, *arguments):
    return subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {"FASTGP_SIMD": level},
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize("level", supported()[: supported().index(SIMD)])
def test_slower_instruction_sets_pass_too(level):
    shown = run_python(level, "-c", "import fastgp; fastgp.show_config()").stdout
    assert f"instruction set: {level}\n" in shown
    result = run_python(level, "-m", "pytest", "-q", "-x", *VECTORISED)
    assert result.returncode == 0, result.stdout


def test_an_unknown_instruction_set_is_refused():
    assert "FASTGP_SIMD is 'sse9'" in run_python("sse9", "-c", "import fastgp").stderr
