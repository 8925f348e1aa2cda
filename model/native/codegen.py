"""Compiles the IR to two native functions.

expand(state, successors, actions) -> how many were written, or FAULT
observe(state, flags)              -> 0, or FAULT; sets one bit for each predicate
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
        module = llvm.Module()
        _emit_expand(module, self.packing, program.transitions)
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


def _emit_expand(module: Any, packing: Packing, transitions: list[ir.Transition]) -> None:
    expand = _Function(module, "expand", [_WORDS, _WORDS, _SHORTS], packing)
    count = _WORD(0)
    for start in range(0, len(transitions), TRANSITIONS_PER_FUNCTION):
        part = _Function(module, f"part{start}", [_WORDS, _WORDS, _SHORTS, _WORD], packing)
        written = part.function.args[3]
        for transition in transitions[start : start + TRANSITIONS_PER_FUNCTION]:
            written = _emit_transition(part, transition, written)
        part.builder.ret(written)
        count = expand.builder.call(part.function, [*expand.function.args, count])
        expand.leave_if(expand.builder.icmp_signed("==", count, _WORD(FAULT)), expand.faulted)
    expand.builder.ret(count)


def _emit_transition(part: _Function, transition: ir.Transition, count: Any) -> Any:
    builder, (_, successors, actions, _) = part.builder, part.function.args
    disabled, done = part.function.append_basic_block(), part.function.append_basic_block()
    part.known = {}  # What an earlier transition computed may have been jumped over.
    for check in transition.checks:
        part.leave_if(part.value(check.stops), part.faulted if check.is_fault else disabled)
    row = builder.mul(count, _WORD(part.packing.words))
    for index, word in enumerate(part.successor(transition.updates)):
        builder.store(word, part.at(successors, builder.add(row, _WORD(index))))
    builder.store(_SHORT(transition.action), part.at(actions, count))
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
    for start in range(0, len(observed) + 1, 64):
        word = _WORD(0)
        for bit, predicate in enumerate(observed[start : start + 64]):
            flag = builder.zext(observe.value(predicate), _WORD)
            word = builder.or_(word, builder.shl(flag, _WORD(bit)))
        builder.store(word, observe.at(flags, _WORD(start // 64)))
    builder.ret(_WORD(0))
