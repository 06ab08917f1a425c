"""Calls the export of `mixed.uop` on PyTorch's tensors, and compares it with PyTorch. The argument is its library."""

import ctypes
import sys

import torch

library = ctypes.CDLL(sys.argv[1])
library.mixed_error.restype = ctypes.c_char_p
pointer_of, capsule_of = ctypes.pythonapi.PyCapsule_GetPointer, ctypes.pythonapi.PyCapsule_New
pointer_of.restype, pointer_of.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
capsule_of.restype, capsule_of.argtypes = ctypes.py_object, [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p]


def mixed(x: torch.Tensor, weights: torch.Tensor, size: float, row: torch.Tensor) -> list[torch.Tensor]:
    capsules = torch._C._aoti.unsafe_alloc_void_ptrs_from_tensors([x, weights, row])
    handles = [ctypes.c_void_p(pointer_of(capsule, None)) for capsule in capsules]
    results = [ctypes.c_void_p(), ctypes.c_void_p()]
    status = library.mixed_run(*handles[:2], ctypes.c_float(size), handles[2], *map(ctypes.byref, results))
    torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs(capsules)
    if status:
        raise ValueError(library.mixed_error().decode())
    return torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs([capsule_of(own, None, None) for own in results])


torch.manual_seed(0)
weights, row = torch.randn(40, 40), torch.zeros(2, dtype=torch.int32)
for rows in (1, 77):
    x = torch.randn(rows, 40)
    y = (x @ weights).double().abs().sqrt().float()
    z = y * 0.5 @ weights @ weights
    wanted = [z - z.amax(0) + 2 * x[0], y]
    torch.testing.assert_close(mixed(x, weights, 0.5, row), wanted, rtol=1e-3, atol=1e-2)

for wrong, cause in [
    (weights.double(), "`class` must be f32[40, 40], but has another dtype"),
    (weights[:39], "`class` must be f32[40, 40], but has the shape [39, 40]"),
    (weights.T, "`class` has other strides"),
    (torch._efficientzerotensor(40, 40), "`class` has no memory"),
    (weights.to("meta"), "`class` is not on the CPU"),
]:
    try:
        mixed(x, wrong, 0.5, row)
        sys.exit(f"accepted, though {cause}")
    except ValueError as error:
        assert str(error).startswith(cause), error
