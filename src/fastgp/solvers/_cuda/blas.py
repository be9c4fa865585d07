"""The one file that names cuBLAS and cuSOLVER. Everything works in place, on slices.

Those libraries store by columns, so they see each matrix transposed, and U as a lower triangle.
CuPy's own wrappers would copy every slice.
"""

import cupy
import numpy as np
from cupy.cuda import cublas, cusolver, device

from fastgp.solvers._cuda.memory import Matrix

_LOWER = cublas.CUBLAS_FILL_MODE_LOWER


def multiply_add(factor: float, left: Matrix, right: Matrix, out: Matrix, keep: float = 1) -> None:
    """out ← keep · out + factor · left right. Either operand may be a `.T`."""
    if not (left.size and right.size):
        return
    scalars = np.array([factor, keep], dtype=float)
    (left_turned, *left_place), (right_turned, *right_place) = _operand(left), _operand(right)
    cublas.dgemm(
        *(device.get_cublas_handle(), right_turned, left_turned, *out.shape[::-1], len(right)),
        *(scalars.ctypes.data, *right_place, *left_place, scalars[1:].ctypes.data, *place(out)),
    )


def divide(rows: Matrix, upper: Matrix, transposed: bool = False) -> None:
    """rows ← rows U⁻¹, or rows U⁻ᵀ."""
    _solve(cublas.CUBLAS_SIDE_LEFT, upper, transposed, rows)


def whiten(upper: Matrix, columns: Matrix) -> None:
    """columns ← U⁻ᵀ columns."""
    _solve(cublas.CUBLAS_SIDE_RIGHT, upper, True, columns)


def factorise(square: Matrix) -> bool:
    """Replaces the upper triangle of UᵀU by U. False if it is not positive definite."""
    problem = (device.get_cusolver_handle(), _LOWER, len(square), *place(square))
    size = cusolver.dpotrf_bufferSize(*problem)
    workspace, failure = cupy.empty(size), cupy.empty(1, np.int32)
    cusolver.dpotrf(*problem, workspace.data.ptr, size, failure.data.ptr)
    return not failure.item()


def place(matrix: Matrix) -> tuple[int, int]:
    """A matrix's address, and the entries from one row to the next."""
    return matrix.data.ptr, max(matrix.strides[0] // 8, matrix.shape[1])


def _operand(matrix: Matrix) -> tuple[int, int, int]:
    if matrix.strides[1] == 8:
        return cublas.CUBLAS_OP_N, *place(matrix)
    return cublas.CUBLAS_OP_T, *place(matrix.T)


def _solve(side: int, upper: Matrix, transposed: bool, out: Matrix) -> None:
    if not out.size:
        return
    one, turned = np.ones(1), cublas.CUBLAS_OP_T if transposed else cublas.CUBLAS_OP_N
    cublas.dtrsm(
        *(device.get_cublas_handle(), side, _LOWER, turned, cublas.CUBLAS_DIAG_NON_UNIT),
        *(*out.shape[::-1], one.ctypes.data, *place(upper), *place(out)),
    )
