"""The compiled core.

The vectorised modules are built once per instruction set, each set into a folder of its own.
Putting one folder on this package's path chooses them all.
"""

import os

from fastgp._core.cpu import supported

_LEVELS = ("baseline", "avx2", "avx512")
_cap = os.environ.get("FASTGP_SIMD", "").lower() or _LEVELS[-1]
if _cap not in _LEVELS:
    raise ValueError(f"FASTGP_SIMD is {_cap!r}; set it to one of {', '.join(_LEVELS)} or unset it")

SIMD = supported()[: _LEVELS.index(_cap) + 1][-1]
__path__.append(os.path.join(__path__[0], SIMD))
