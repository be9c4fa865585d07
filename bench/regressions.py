"""Fails if an operation has slowed down against a saved baseline.

    python bench/regressions.py save      # before a change
    python bench/regressions.py compare   # after it

What is compared is each operation's time over the NumPy reference's in the same run, which
cancels the machine's mood. A suspect is timed again, and must be slow every time.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

BASELINE = Path(__file__).parents[1] / ".benchmarks" / "baseline.json"
OPERATIONS = Path(__file__).with_name("test_operations.py")
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # threaded times vary too much
TOLERANCE, ATTEMPTS = 1.5, 3


def ratios(cases=()):
    """fastgp's best time over the reference's, for these cases or for all."""
    tests = [
        f"{OPERATIONS}::test_operation[{case}-{library}]"
        for case in cases
        for library in ("fastgp", "reference")
    ]
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        options = ["-q", "--benchmark-quiet", f"--benchmark-json={report}"]
        command = [sys.executable, "-m", "pytest", *options, *(tests or [OPERATIONS])]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | ONE_THREAD)
        best = {b["param"]: b["stats"]["min"] for b in json.loads(report.read_text())["benchmarks"]}
    cases = [name.removesuffix("-fastgp") for name in best if name.endswith("-fastgp")]
    return {case: best[f"{case}-fastgp"] / best[f"{case}-reference"] for case in cases}


def save():
    BASELINE.parent.mkdir(exist_ok=True)
    BASELINE.write_text(json.dumps(ratios(), indent=1))
    print(f"Saved {BASELINE}")


def compare():
    if not BASELINE.exists():
        sys.exit("There is no baseline. Run `make baseline` before your change.")
    baseline = json.loads(BASELINE.read_text())
    slow = {}
    for _ in range(ATTEMPTS):
        changes = {
            case: now / baseline[case] for case, now in ratios(slow).items() if case in baseline
        }
        slow = {case: change for case, change in changes.items() if change > TOLERANCE}
        if not slow:
            print(f"None of {len(baseline)} cases is over {TOLERANCE}× slower.")
            return
    sys.exit("\n".join(f"{case} is {change:.1f}× slower" for case, change in slow.items()))


if __name__ == "__main__":
    commands = {"save": save, "compare": compare}
    if len(sys.argv) != 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]]()
