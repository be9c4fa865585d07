"""Damages a saved model at random. `load` must refuse it by name, or give a model that works.

    python tests/fuzz_load.py [trials [first seed]]

The test suite runs the first few hundred seeds. This runs more, and watches time and memory.
"""

import io
import json
import random
import sys
import tempfile
import time
import warnings
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np

import fastgp

ORIGINAL = Path(__file__).parent / "saved" / "version-1.fastgp"
NUMBERS = [0, 1, -1, 2, 3, 7, 99, 1000, 0.5, 5e-324, 1e-300, 1e-160, 1e-20, 1e20, 1e160, 1.7e308]
NUMBERS += [-1.7e308, 2**31, 2**63, np.nan, np.inf, -np.inf]
VALUES = [*NUMBERS, 10**400, None, True, "", "time", "tanh", "cuda", [], [[]], {}, [1.0] * 500]
VALUES += [*fastgp.kernels.__all__, *fastgp.solvers.__all__, "Fixed", "Bounded", "Trend"]
SHAPES = [(), (0,), (10**12, 0), (0, 10**12), (10**12, 3), (-1, 3), (1,) * 70]


def places(item):
    """Every (container, key) within a JSON value."""
    if isinstance(item, dict | list):
        for key in item if isinstance(item, dict) else range(len(item)):
            yield item, key
            yield from places(item[key])


def damaged_description(content, rng):
    description = json.loads(content)
    for _ in range(rng.choice([1, 1, 2, 3])):
        everywhere = list(places(description))
        (owner, key), (donor, other) = rng.choices(everywhere, k=2)
        match rng.randrange(7):
            case 0:
                del owner[key]
            case 1:
                owner[key] = json.loads(json.dumps(donor[other]))
            case 2:
                owner[key] = json.loads(json.dumps(rng.choice(VALUES)))
            case 3:
                for _ in range(rng.choice([1, 5, 50])):
                    owner[key] = rng.choice([[owner[key]], {"type": "Sum", "parts": [owner[key]]}])
            case 4:  # among kernels and solvers, this pairs ones that were not made for each other
                rng.shuffle(rng.choice([o for o, _ in everywhere if isinstance(o, list)]))
            case _:
                owner, key = rng.choice([(o, k) for o, k in everywhere if type(o[k]) is float])
                owner[key] = rng.choice(NUMBERS)
    return json.dumps(description)


def damaged_array(content, rng):
    array, result = np.load(io.BytesIO(content)), io.BytesIO()
    match rng.randrange(5):
        case 0:
            header = {"descr": "<f8", "fortran_order": False, "shape": rng.choice(SHAPES)}
            np.lib.format.write_array_header_1_0(result, header)
            return result.getvalue() + rng.choice([b"", array.tobytes()])
        case 1:
            array = rng.choice([array.T, array.ravel(), array[:1], array[..., None], array[..., 0]])
        case 2:
            array = np.ones_like(array, rng.choice(["<f4", ">f8", "<i8", "<c16", "O", "U3"]))
        case 3:
            array.flat[rng.randrange(array.size)] = rng.choice(NUMBERS)
        case _:
            with np.errstate(all="ignore"):
                array *= float(rng.choice(NUMBERS))
    np.save(result, array)
    return result.getvalue()


def damaged_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        start, length = rng.randrange(len(content) + 1), rng.choice([1, 1, 4, 8, 500])
        replacements = [rng.randbytes(length), b"\xff" * length, bytes(length), b""]
        content[start : start + length] = rng.choice(replacements)
    return bytes(content)


def damaged_file(rng):
    """Mostly a sound ZIP with a damaged member, since checksums stop other damage early."""
    if rng.random() < 0.15:
        return damaged_bytes(ORIGINAL.read_bytes(), rng)
    result = io.BytesIO()
    with zipfile.ZipFile(ORIGINAL) as old, zipfile.ZipFile(result, "w") as new:
        names = old.namelist()
        victim = rng.choice(["model.json", rng.choice(names)])
        damage = damaged_description if victim == "model.json" else damaged_array
        damage = damaged_bytes if rng.random() < 0.1 else damage
        for name in names:
            new.writestr(name, damage(old.read(name), rng) if name == victim else old.read(name))
    return result.getvalue()


def trial(seed, path):
    """Loads one damaged file, and gives the outcome unless that is a wrong one."""
    path.write_bytes(damaged_file(random.Random(seed)))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", fastgp.NumericalWarning)
        try:
            gp = fastgp.load(path)
        except (ValueError, MemoryError) as error:
            if not str(error).startswith(str(path)):
                raise
            return type(error).__name__
        mean, variance = gp.predict(gp.X[:2])
        assert np.isfinite(mean).all(), f"seed {seed} predicts {mean}"
        assert np.all(variance >= 0), f"seed {seed} predicts a variance of {variance}"
        assert "nan" not in repr(gp), f"seed {seed} gives {gp}"
    return "a model"


def peak_memory():
    import resource  # not on Windows, where the test suite imports this file

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main(trials=10_000, first=0):
    outcomes, slowest = Counter(), (0.0, first)
    fastgp.load(ORIGINAL)  # so that no trial pays for imports
    memory = peak_memory()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + trials):
            start = time.process_time()
            try:
                outcomes[trial(seed, Path(folder, "damaged"))] += 1
            except Exception as error:
                print(f"seed {seed}: {error!r}", flush=True)
                outcomes["wrong"] += 1
            slowest = max(slowest, (time.process_time() - start, seed))
    peak = peak_memory() - memory
    print(f"{dict(outcomes)}; at most {slowest[0]:.2f} s (seed {slowest[1]}), {peak / 1e6:.0f} MB")
    # The address sanitiser alone holds up to 256 MB of freed memory.
    return outcomes["wrong"] > 0 or slowest[0] > 5 or peak > 5e8


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
