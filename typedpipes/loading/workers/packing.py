"""Pickling what passes between a loader and its workers.

A tensor travels as its own bytes, whatever storage it is a view of, and large ones stay outside
the pickle. A class that no name leads to, such as a local one, still comes back as itself.
"""

import io
import pickle
import sys
from functools import lru_cache, reduce
from typing import Any

import torch

from typedpipes.core.pipes.pickling import parent_ids

_OWN_BUFFER = 16 * 1024

#: A pickle, and the large buffers that it refers to.
type Packed = tuple[Any, list[Any]]


def pack(value: object) -> Packed:
    """Pickle a value, leaving the memory of large tensors and arrays where it is."""
    buffers: list[memoryview] = []

    def in_band(buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes < _OWN_BUFFER:
            return True
        buffers.append(raw)
        return False

    stream = io.BytesIO()
    _Pickler(stream, 5, buffer_callback=in_band).dump(value)
    return stream.getvalue(), buffers


def unpack(message: Packed) -> Any:
    """The value that `pack` was given."""
    return pickle.loads(message[0], buffers=message[1])


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, torch.Tensor):
            return _reduce_tensor(obj)
        if isinstance(obj, type) and not _has_name(obj):
            return referenced_class, class_reference(obj)
        return NotImplemented


def _has_name(cls: type) -> bool:
    module: Any = sys.modules.get(cls.__module__)
    found = reduce(
        lambda owner, name: getattr(owner, name, None), cls.__qualname__.split("."), module
    )
    return found is cls or cls.__module__ == "builtins"


def class_reference(cls: type) -> tuple[int, str, str]:
    """What `referenced_class` finds a worker's class by. A forked one has its parent's `id`."""
    return parent_ids.get(cls, id(cls)), cls.__module__, cls.__name__


@lru_cache
def referenced_class(identity: int, module: str, name: str) -> type:
    """The class of this process that a worker's class is a copy of."""
    classes: list[type] = [object]
    for cls in classes:
        if id(cls) == identity and (cls.__module__, cls.__name__) == (module, name):
            return cls
        children: list[type] = type.__subclasses__(cls)
        classes.extend(child for child in children if child.__base__ is cls)
    raise LookupError(
        f"A batch holds the class {name}, which was created inside a worker and so can't leave "
        "it. Define the class before the loop starts"
    )


def _reduce_tensor(tensor: torch.Tensor) -> Any:
    if not tensor.is_cpu or tensor.layout is not torch.strided:
        return NotImplemented
    if tensor.is_nested or tensor.is_quantized:
        return NotImplemented
    if (cls := type(tensor)) is not torch.Tensor or tensor.requires_grad or tensor.__dict__:
        if any(getattr(cls, hook, None) is not default for hook, default in _HOOKS.items()):
            return NotImplemented
        plain = tensor.as_subclass(torch.Tensor).detach()
        return _dressed, (plain, cls, tensor.requires_grad, tensor.__getstate__())
    dtype = str(tensor.dtype).removeprefix("torch.")
    if not tensor.numel():
        return _empty, (dtype, tuple(tensor.shape))
    if tensor.is_contiguous():
        return _tensor, (_memory_of(tensor), dtype, tuple(tensor.shape))
    # In the order of its memory, so that a layout such as channels_last survives.
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    inverse = sorted(range(len(order)), key=order.__getitem__)
    return _permuted, (tensor.permute(order).contiguous(), inverse)


#: A subclass that replaces one of these is more than its bytes and attributes.
_HOOKS = {
    hook: getattr(torch.Tensor, hook)
    for hook in ("__reduce_ex__", "__getstate__", "__setstate__", "__torch_dispatch__")
}


def _memory_of(dense: torch.Tensor) -> pickle.PickleBuffer:
    memory: Any
    try:
        memory = dense.numpy()
    except TypeError, RuntimeError:  # numpy lacks the dtype, or a view is yet to be resolved.
        flat = dense.resolve_conj().resolve_neg().as_strided((dense.numel(),), (1,))
        memory = flat.view(torch.uint8).numpy()
    return pickle.PickleBuffer(memory)


def _tensor(buffer: Any, dtype: str, shape: tuple[int, ...]) -> torch.Tensor:
    # Pinned memory must stay a view of its own tensor, for CUDA to know when it is free again.
    if isinstance(owner := getattr(buffer, "base", None), torch.Tensor):
        return owner.view(getattr(torch, dtype)).view(shape)
    flat = torch.frombuffer(buffer, dtype=getattr(torch, dtype))
    return flat if len(shape) == 1 else flat.view(shape)


def _empty(dtype: str, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")


def _permuted(dense: torch.Tensor, order: list[int]) -> torch.Tensor:
    return dense.permute(order)


def _dressed(plain: torch.Tensor, cls: Any, requires_grad: bool, state: object) -> torch.Tensor:
    tensor: torch.Tensor = torch.Tensor._make_subclass(cls, plain, requires_grad)
    if state:
        torch._utils._set_obj_state(tensor, state)  # type: ignore[no-untyped-call]
    return tensor
