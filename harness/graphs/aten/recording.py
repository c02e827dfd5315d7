"""Runs a torch function as it is written, and records its ATen calls.

Views and calls in place are kept as they are. `graphing` works out which tensors they change.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp import decomposition_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from ...core.model_details import Origin
from ...worker.torch_calls import bytes_of, changed_label, storage_of, wraps_others
from ...worker.torch_devices import tensors_in
from . import cuda, traits
from .program import Call, Program, RecordingFault, Slot, Untraceable, is_inexact, moving_call
from .traits import Kind, Op
from .watching import WatchedMemory

Tensors = Mapping[str, Tensor]
Locate = Callable[[], Origin]
"""Says where in the user's code the current call is made."""

_LEAVE_TORCH = ("numpy", "__array__", "tolist", "data_ptr", "__dlpack__")


def _identity(tensor: Tensor) -> Hashable:
    """Autograd hands back other objects for the tensors that it saved, so a tensor is known by its memory."""
    place = (storage_of(tensor), tensor.storage_offset(), tensor.shape, tensor.stride())
    return place, tensor.dtype, tensor.is_conj(), tensor.is_neg()


def _is_random(op: Op, arguments: Mapping[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    arguments = {**{one.name: one.default_value for one in op._schema.arguments}, **arguments}
    is_switched_off = arguments.get("train") is False or arguments.get("training") is False
    drops_nothing = "attention" in traits.name_of(op) and not arguments.get("dropout_p")
    return not is_switched_off and not drops_nothing


@contextmanager
def _own_faults_apart() -> Iterator[None]:
    try:
        yield
    except Untraceable:
        raise
    except Exception as error:
        raise RecordingFault(f"{type(error).__name__}: {error}") from error


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: Tensors, opens_ops: bool, locate: Locate | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.opens_ops = opens_ops
        self.locate = locate
        self._not_yet_written: dict[int, dict[Slot, Tensor]] = {}
        """The given tensors, by storage. One is copied only when a call is about to change it."""
        self._overwritten: dict[Slot, Tensor] = {}
        self.calls: list[Call] = []
        self.given: dict[Slot, Tensor] = {}
        self.rounded: set[int] = set()
        """The storages that hold results of arithmetic."""
        self.compound: set[int] = set()
        """The rounded storages that are more than an input times a number."""
        self.from_inputs = {storage_of(tensor) for tensor in inputs.values()}
        """The storages that depend on an input."""
        self.written: set[int] = set()
        """The storages that a call has changed in place."""
        self.memory = WatchedMemory()
        self.new_buffers: dict[int, Tensor] = {}
        """By storage, the results of `empty` that the present torch function has made, and no call has used."""
        self.is_calling = False
        self._slots: dict[Hashable, Slot] = {}
        self._alive: list[Tensor] = []
        """No storage is freed, since another tensor could then be mistaken for it."""
        self.inputs = {name: self._add_given(tensor) for name, tensor in inputs.items()}

    def _add(self, tensor: Tensor) -> Slot:
        if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
            raise Untraceable("it uses a sparse, nested or quantized tensor; write it with plain ones")
        if wraps_others(tensor):
            raise Untraceable(f"an argument, a weight or a result is a {type(tensor).__name__}, and no plain tensor")
        self._alive.append(tensor)
        slot = self._slots[_identity(tensor)] = self._slots[id(tensor), _identity(tensor)] = Slot.like(tensor)
        return slot

    def _add_given(self, tensor: Tensor) -> Slot:
        slot = self._add(tensor)
        self.given[slot] = tensor.detach()
        self.memory.watch([tensor])
        self._not_yet_written.setdefault(storage_of(tensor), {})[slot] = self.given[slot]
        return slot

    def _save_before_writing(self, tensor: Tensor) -> None:
        sharing = self._not_yet_written.pop(storage_of(tensor), {})
        if len(sharing) > 1:
            raise Untraceable("it changes a tensor that shares its memory with another; pass one, and slice it inside")
        for slot, given in sharing.items():
            self._overwritten[slot], self.given[slot] = given, given.clone()

    def undo_writes(self) -> None:
        for slot, tensor in reversed(self._overwritten.items()):
            tensor.data.copy_(self.given[slot])

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first op imports the compiler, which takes seconds

    def slot_of(self, tensor: Tensor) -> Slot:
        if tensor.layout is torch.strided and _identity(tensor) in self._slots:
            # A tensor and its detached twin have the same memory, and only their objects tell them apart.
            return self._slots.get((id(tensor), _identity(tensor)), self._slots[_identity(tensor)])
        if tensor.layout is torch.strided and tensor.numel() and storage_of(tensor) in self.from_inputs:
            raise Untraceable("it makes a view of a tensor in a way that torch's dispatcher does not see")
        return self._add_given(tensor)

    def __torch_dispatch__(
        self, op: Op, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if any(map(wraps_others, types)):  # the subclass turns the call into calls on plain tensors
            return NotImplemented
        kwargs = kwargs or {}
        if self.opens_ops and traits.hides_a_cancellation(op) and op in decomposition_table:
            with self:
                return decomposition_table[op](*args, **kwargs)
        if traits.is_made_of_other_ops(op):  # it comes whole in inference mode, and inside an opened op
            with self:
                return op._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        arguments = {**{one.name: value for one, value in zip(op._schema.arguments, args)}, **kwargs}
        if _is_random(op, arguments):
            reason = f"it draws random numbers, in {op}; pass them as an input, or call eval() on a module"
            raise Untraceable(reason, is_random=True)
        self.is_calling = True
        try:
            if self.new_buffers and not op.is_view:
                self.note_filled(tensors_in(arguments))
            slots = tree_map_only(Tensor, self.slot_of, traits.with_defaults_of_its_dtype(op, arguments))
            written = tensors_in([arguments.get(name) for name in traits.written_by(op, arguments)])
            if not op.is_view:
                self.memory.refuse_changes(tensors_in(arguments))
            if torch.Tag.inplace_view not in op.tags:
                for tensor in written:
                    self._save_before_writing(tensor)
            if op is torch.ops.aten.lift_fresh.default:  # it may be an array, which the function changes later
                self.given[slots["self"]] = args[0].clone()
            cuda.try_on_the_cpu(op, arguments)
            returned = op(*args, **kwargs)
            with _own_faults_apart():
                self._add_call(op, arguments, slots, returned)
                if traits.leaves_its_result_unwritten(op):
                    returned.zero_()
                if op is torch.ops.aten.empty.memory_format and not returned.is_meta:
                    self.new_buffers[storage_of(returned)] = returned
                self.memory.note_written(written)
                self.memory.watch(tensors_in(returned))
        finally:
            self.is_calling = False
        return returned

    def note_filled(self, tensors: Iterable[Tensor]) -> None:
        """torch copies a list, such as ctc_loss's lengths, into a new buffer without a call. That is a constant."""
        for tensor in tensors:
            buffer = self.new_buffers.pop(storage_of(tensor), None) if tensor.layout is torch.strided else None
            if buffer is not None and bytes_of(buffer.untyped_storage()).any():
                arguments = {"self": self.slot_of(buffer), "src": self._add_given(buffer.clone())}
                self.calls.append(moving_call(torch.ops.aten.copy_.default, arguments, None))
                self.memory.note_written([buffer])

    def _add_call(self, op: Op, arguments: Mapping[str, Any], slots: Mapping[str, Any], returned: Any) -> None:
        storages = {name: set(map(storage_of, tensors_in(value))) for name, value in arguments.items()}

        def holding(wanted: set[int]) -> frozenset[str]:
            return frozenset(name for name, own in storages.items() if own & wanted)

        results, kind = tensors_in(returned), traits.kind_of(op, arguments)
        call = Call(
            op,
            slots,
            results=[self._add(leaf) if isinstance(leaf, Tensor) else None for leaf in tree_leaves(returned)],
            kind=kind,
            terms=traits.terms_of(op, arguments, results) if kind is Kind.COMPUTES else 1,
            rounded=holding(self.rounded),
            compound=holding(self.compound),
            number=returned if isinstance(returned, (int, float, complex)) else None,
            origin=self.locate() if self.locate else None,
        )
        self.calls.append(call)
        if holding(self.from_inputs):
            self.from_inputs.update(map(storage_of, results))
        if torch.Tag.inplace_view not in op.tags:
            self.written.update(*(storages.get(name, ()) for name in call.written))
        self._mark(call, results)

    def _mark(self, call: Call, results: Iterable[Tensor]) -> None:
        floats = {storage_of(result) for result in results if is_inexact(result.dtype)}
        computes = call.kind is Kind.COMPUTES
        if computes or call.rounded:
            self.rounded |= floats
        if call.compound or (computes and call.op is not torch.ops.aten.mul.Scalar):
            self.compound |= floats


class _StaysInTorch(TorchFunctionMode):
    """Refuses to hand values to other code. What came back would look like a constant, and have no allowance."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if self.recorder.is_calling:
            return func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name in _LEAVE_TORCH and is_inexact(args[0].dtype) and storage_of(args[0]) in self.recorder.from_inputs:
            raise Untraceable(f"it takes values out of torch, with {name}(); write it with torch's own ops")
        self.recorder.new_buffers.clear()  # an extension has made those
        returned = func(*args, **(kwargs or {}))
        if self.recorder.new_buffers:
            with _disable_current_modes():
                self.recorder.note_filled(list(self.recorder.new_buffers.values()))
        return returned


def _recorded(function: Callable[[], Tensors], inputs: Tensors, recorder: _Recorder) -> Program:
    """Every tensor that existed before the call has its earlier values afterwards."""
    is_on_a_gpu = any(tensor.is_cuda for tensor in inputs.values())
    as_on_a_cpu = cuda.calls_as_on_a_cpu(opens_attention=recorder.opens_ops) if is_on_a_gpu else nullcontext()
    as_given = {tensor: tensor.data for tensor in inputs.values()}
    try:
        with as_on_a_cpu, _StaysInTorch(recorder), recorder:
            outputs = dict(function())
        recorder.memory.refuse_changes([*outputs.values(), *recorder.given.values(), *inputs.values()])
        for name, tensor in inputs.items():
            if storage_of(tensor) != storage_of(as_given[tensor]):
                raise Untraceable(f"it gives {name} other memory, as `.data =` does; change it with copy_")
        changed = [name for name, tensor in inputs.items() if storage_of(tensor) in recorder.written]
        outputs |= {changed_label(name): inputs[name] for name in changed if changed_label(name) not in outputs}
        return Program(
            recorder.calls,
            given=recorder.given,
            inputs=recorder.inputs,
            outputs={name: recorder.slot_of(tensor) for name, tensor in outputs.items()},
            as_written={name: tensor.detach().clone() for name, tensor in outputs.items()},
            computed=frozenset(name for name, tensor in outputs.items() if storage_of(tensor) in recorder.rounded),
            changed_inputs=frozenset(changed),
        )
    finally:
        recorder.undo_writes()
        for tensor, data in as_given.items():
            is_resized = tensor.shape != data.shape  # an observer resizes its buffers
            if is_resized or storage_of(tensor) != storage_of(data):
                tensor.data = data


def record(function: Callable[[Tensors], Tensors], inputs: Tensors) -> Program:
    """Records with composite ops opened. The function gets copies of the inputs, and its exceptions pass through."""
    copies = {name: tensor.detach().clone() for name, tensor in inputs.items()}
    with sdpa_kernel(SDPBackend.MATH):
        return _recorded(lambda: function(copies), copies, _Recorder(copies, opens_ops=True, locate=None))


def record_as_run(function: Callable[[], Tensors], inputs: Tensors, locate: Locate) -> Program:
    """Records the ops that a backend gets. `inputs` are the very tensors that the function reads."""
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):  # its LSTM has no float64 form
        return _recorded(function, inputs, _Recorder(inputs, opens_ops=False, locate=locate))
