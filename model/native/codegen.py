"""Compiles the IR to two native functions.

expand(state, successors, actions, marks) -> how many were written, or FAULT
observe(state, flags)                     -> 0, or FAULT; sets one bit for each predicate

Unless `marks` is null, each successor gets a row there: a bit for each goal, and one spare word.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import binding
from llvmlite import ir as llvm

from model import ir
from model.native.packing import Packing

FAULT = -1
# One huge function compiles slowly, and a call for each transition runs slowly.
TRANSITIONS_PER_FUNCTION = 8

_BIT, _SHORT, _WORD = llvm.IntType(1), llvm.IntType(16), llvm.IntType(64)
_WORDS, _SHORTS = _WORD.as_pointer(), _SHORT.as_pointer()
_INSTRUCTIONS = {
    "not": "not_",
    "and": "and_",
    "or": "or_",
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "div": "udiv",
    "mod": "urem",
    "ite": "select",
}


class NativeCode:
    """The addresses stay valid for as long as this object lives."""

    def __init__(self, program: ir.Program, observed: Sequence[ir.Expr], fault: ir.Expr) -> None:
        self.packing = Packing(program.slots)
        self.flag_words = len(observed) // 64 + 1
        self.max_successors = len(program.transitions)
        self.goal_words = (len(program.goals) + 63) // 64
        module = llvm.Module()
        _emit_expand(module, self.packing, program.transitions, self.goal_words)
        _emit_observe(module, self.packing, observed, fault)
        self._engine = _compile(module)
        self.expand: int = self._engine.get_function_address("expand")
        self.observe: int = self._engine.get_function_address("observe")


def _compile(source: Any) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        cpu=binding.get_host_cpu_name(), features=binding.get_host_cpu_features().flatten(), opt=1
    )
    module = binding.parse_assembly(str(source))
    module.verify()
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine


class _Function:
    """A function whose first argument is a packed state."""

    def __init__(self, module: Any, name: str, arguments: list[Any], packing: Packing) -> None:
        self.function = llvm.Function(module, llvm.FunctionType(_WORD, arguments), name)
        self.builder = llvm.IRBuilder(self.function.append_basic_block())
        self.packing = packing
        state = self.function.args[0]
        self.words = [self.builder.load(self.at(state, _WORD(i))) for i in range(packing.words)]
        self.known: dict[ir.Expr, Any] = {}
        self.faulted = self.function.append_basic_block()
        llvm.IRBuilder(self.faulted).ret(_WORD(FAULT))

    def at(self, pointer: Any, index: Any) -> Any:
        return self.builder.gep(pointer, [index])

    def leave_if(self, condition: Any, target: Any) -> None:
        onward = self.function.append_basic_block()
        self.builder.cbranch(condition, target, onward)
        self.builder.position_at_end(onward)

    def value(self, root: ir.Expr) -> Any:
        for node in ir.postorder(root, self.known):
            self.known[node] = self._instruction(node, [self.known[arg] for arg in node.args])
        return self.known[root]

    def _instruction(self, node: ir.Expr, args: list[Any]) -> Any:
        if node.op in ("const", "bool"):
            return (_WORD if node.op == "const" else _BIT)(node.low)
        if node.op == "var":
            field = self.packing.fields[node.slot]
            shifted = self.builder.lshr(self.words[field.word], _WORD(field.shift))
            return self.builder.and_(shifted, _WORD(field.mask))
        if node.op in ("eq", "lt"):
            return self.builder.icmp_signed("==" if node.op == "eq" else "<", *args)
        return getattr(self.builder, _INSTRUCTIONS[node.op])(*args)

    def store_bits(self, pointer: Any, length: int, bits: dict[int, ir.Expr]) -> None:
        builder, masks = self.builder, [dict[ir.Expr, int]() for _ in range(length)]
        for bit, condition in bits.items():
            masks[bit // 64][condition] = masks[bit // 64].get(condition, 0) | 1 << bit % 64
        for index, conditions in enumerate(masks):
            word = _WORD(0)
            for condition, mask in conditions.items():
                flags = builder.and_(builder.sext(self.value(condition), _WORD), _WORD(mask))
                word = builder.or_(word, flags)
            builder.store(word, self.at(pointer, _WORD(index)))

    def successor(self, updates: dict[int, ir.Expr]) -> list[Any]:
        builder, words = self.builder, list(self.words)
        fields = {slot: self.packing.fields[slot] for slot in updates}
        for index, word in enumerate(words):
            changed = sum(f.mask << f.shift for f in fields.values() if f.word == index)
            words[index] = builder.and_(word, _WORD(~changed & (2**64 - 1)))
        for slot, field in fields.items():
            placed = builder.shl(self.value(updates[slot]), _WORD(field.shift))
            words[field.word] = builder.or_(words[field.word], placed)
        return words


def _emit_expand(
    module: Any, packing: Packing, transitions: list[ir.Transition], goal_words: int
) -> None:
    arguments = [_WORDS, _WORDS, _SHORTS, _WORDS]
    expand = _Function(module, "expand", arguments, packing)
    count = _WORD(0)
    for start in range(0, len(transitions), TRANSITIONS_PER_FUNCTION):
        part = _Function(module, f"part{start}", [*arguments, _WORD], packing)
        written = part.function.args[-1]
        for transition in transitions[start : start + TRANSITIONS_PER_FUNCTION]:
            written = _emit_transition(part, transition, written, goal_words)
        part.builder.ret(written)
        count = expand.builder.call(part.function, [*expand.function.args, count])
        expand.leave_if(expand.builder.icmp_signed("==", count, _WORD(FAULT)), expand.faulted)
    expand.builder.ret(count)


def _emit_transition(
    part: _Function, transition: ir.Transition, count: Any, goal_words: int
) -> Any:
    builder, (_, successors, actions, marks, _) = part.builder, part.function.args
    disabled, done = part.function.append_basic_block(), part.function.append_basic_block()
    part.known = {}  # What an earlier transition computed may have been jumped over.
    for check in transition.checks:
        part.leave_if(part.value(check.stops), part.faulted if check.is_fault else disabled)
    row = builder.mul(count, _WORD(part.packing.words))
    for index, word in enumerate(part.successor(transition.updates)):
        builder.store(word, part.at(successors, builder.add(row, _WORD(index))))
    builder.store(_SHORT(transition.action), part.at(actions, count))
    if transition.marks:
        with builder.if_then(builder.icmp_unsigned("!=", marks, marks.type(None)), likely=False):
            first = part.at(marks, builder.mul(count, _WORD(goal_words + 1)))
            part.store_bits(first, goal_words, transition.marks)
    one_more, enabled = builder.add(count, _WORD(1)), builder.block
    builder.branch(done)
    llvm.IRBuilder(disabled).branch(done)
    builder.position_at_end(done)
    total = builder.phi(_WORD)
    total.add_incoming(one_more, enabled)
    total.add_incoming(count, disabled)
    return total


def _emit_observe(
    module: Any, packing: Packing, observed: Sequence[ir.Expr], fault: ir.Expr
) -> None:
    observe = _Function(module, "observe", [_WORDS, _WORDS], packing)
    builder, flags = observe.builder, observe.function.args[1]
    observe.leave_if(observe.value(fault), observe.faulted)
    observe.store_bits(flags, len(observed) // 64 + 1, dict(enumerate(observed)))
    builder.ret(_WORD(0))
