"""Compiles the IR to two native functions, for tours and walks, which take a state at a time.

expand(state, successors, actions, marks) -> how many were written, or FAULT
observe(state, flags)                     -> 0, or FAULT; sets one bit for each predicate

Unless `marks` is null, each successor gets a row there: a bit for each goal, and one spare word.
"""

import itertools
from collections.abc import Sequence

from model.compiler import ir
from model.engines.native import machine
from model.engines.native.packing import Packing
from model.run import caches

FAULT = -1
# One huge function compiles slowly, and a call for each transition runs slowly.
TRANSITIONS_PER_FUNCTION = 8
WORTH_KEEPING = 20_000  # characters of source; less compiles in a few milliseconds

_POINTERS = "i64* %state, i64* %successors, i16* %actions, i64* %marks"
_INSTRUCTIONS = {"div": "udiv", "mod": "urem", "eq": "icmp eq", "lt": "icmp slt"}


class NativeCode:
    """The compiled functions. Their addresses are valid while this lives, until `optimize`."""

    def __init__(self, program: ir.Program, observed: Sequence[ir.Expr], fault: ir.Expr) -> None:
        self.packing = Packing(program.slots)
        self.flag_words = len(observed) // 64 + 1
        self.max_successors = len(program.transitions)
        self.goal_words = (len(program.goals) + 63) // 64
        functions = _expand(self.packing, program.transitions, self.goal_words)
        self._source = "\n".join([*functions, _observe(self.packing, observed, fault)])
        self._load(0)

    def optimize(self) -> None:
        """Compile again, ten times as slowly, to code that runs up to twice as fast."""
        self._load(1)

    def _load(self, level: int) -> None:
        def emit() -> bytes:
            return machine.emit(self._source, level)

        inputs = f"{machine.describe()} {level}\n{self._source}"
        is_kept = len(self._source) >= WORTH_KEEPING
        self._engine = machine.load(caches.cached(inputs, emit, "native") if is_kept else emit())
        self.expand: int = self._engine.get_function_address("expand")
        self.observe: int = self._engine.get_function_address("observe")


def _type(node: ir.Expr) -> str:
    return "i1" if node.op in ir.BOOLEAN_OPS else "i64"


class _Function:
    """A function of a packed `%state`, as text: llvmlite's builder takes longer than LLVM does."""

    def __init__(self, name: str, arguments: str, packing: Packing) -> None:
        self.lines = [f"define i64 @{name}({arguments}) {{", "entry:"]
        self.packing, self._numbers = packing, itertools.count()
        self.words = [
            self.let(f"load i64, i64* {self.at('%state', i)}") for i in range(packing.words)
        ]
        self.known: dict[ir.Expr, str] = {}

    def text(self, result: str) -> str:
        return "\n".join([*self.lines, f"ret i64 {result}", "faulted:", f"ret i64 {FAULT}", "}"])

    def let(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def at(self, pointer: str, index: str | int, item: str = "i64") -> str:
        return self.let(f"getelementptr {item}, {item}* {pointer}, i64 {index}")

    def store(self, value: str | int, pointer: str, index: str | int, item: str = "i64") -> None:
        place = self.at(pointer, index, item)
        self.lines.append(f"store {item} {value}, {item}* {place}")

    def enter(self, label: str, after: str | None = None) -> None:
        """End this block with a jump, to `after` if not to the new one."""
        self.lines += [f"br label %{after or label}", f"{label}:"]

    def leave_if(self, condition: str, target: str, metadata: str = "") -> None:
        onward = self.label()
        self.lines += [
            f"br i1 {condition}, label %{target}, label %{onward}{metadata}",
            f"{onward}:",
        ]

    def value(self, root: ir.Expr) -> str:
        for node in ir.postorder(root, self.known):
            self.known[node] = self._instruction(node, [self.known[arg] for arg in node.args])
        return self.known[root]

    def _instruction(self, node: ir.Expr, args: list[str]) -> str:
        if node.op in ("const", "bool"):
            return str(int(node.low))
        if node.op == "var":
            field = self.packing.fields[node.slot]
            shifted = self.let(f"lshr i64 {self.words[field.word]}, {field.shift}")
            return self.let(f"and i64 {shifted}, {field.mask}")
        if node.op == "not":
            return self.let(f"xor i1 {args[0]}, true")
        if node.op == "ite":
            return self.let("select i1 {}, i64 {}, i64 {}".format(*args))
        instruction = _INSTRUCTIONS.get(node.op, node.op)
        return self.let(f"{instruction} {_type(node.args[0])} {args[0]}, {args[1]}")

    def store_bits(self, pointer: str, length: int, bits: dict[int, ir.Expr]) -> None:
        masks = [dict[ir.Expr, int]() for _ in range(length)]
        for bit, condition in bits.items():
            masks[bit // 64][condition] = masks[bit // 64].get(condition, 0) | 1 << bit % 64
        for index, conditions in enumerate(masks):
            word = "0"
            for condition, mask in conditions.items():
                ones = self.let(f"sext i1 {self.value(condition)} to i64")
                flags = self.let(f"and i64 {ones}, {mask}")
                word = self.let(f"or i64 {word}, {flags}")
            self.store(word, pointer, index)

    def successor(self, updates: dict[int, ir.Expr]) -> list[str]:
        words = list(self.words)
        fields = {slot: self.packing.fields[slot] for slot in updates}
        for index, word in enumerate(words):
            changed = sum(f.mask << f.shift for f in fields.values() if f.word == index)
            words[index] = self.let(f"and i64 {word}, {~changed & (2**64 - 1)}")
        for slot, field in fields.items():
            placed = self.let(f"shl i64 {self.value(updates[slot])}, {field.shift}")
            words[field.word] = self.let(f"or i64 {words[field.word]}, {placed}")
        return words


def _expand(packing: Packing, transitions: list[ir.Transition], goal_words: int) -> list[str]:
    expand, count, parts = _Function("expand", _POINTERS, packing), "0", []
    for start in range(0, len(transitions), TRANSITIONS_PER_FUNCTION):
        part, written = _Function(f"part{start}", f"{_POINTERS}, i64 %count", packing), "%count"
        for transition in transitions[start : start + TRANSITIONS_PER_FUNCTION]:
            written = _emit_transition(part, transition, written, goal_words)
        parts.append(part.text(written))
        count = expand.let(f"call i64 @part{start}({_POINTERS}, i64 {count})")
        expand.leave_if(expand.let(f"icmp eq i64 {count}, {FAULT}"), "faulted")
    return [expand.text(count), *parts]


def _emit_successor(part: _Function, transition: ir.Transition, count: str) -> None:
    row = part.let(f"mul i64 {count}, {part.packing.words}")
    for index, word in enumerate(part.successor(transition.updates)):
        part.store(word, "%successors", part.let(f"add i64 {row}, {index}"))
    part.store(transition.action, "%actions", count, "i16")


def _emit_transition(
    part: _Function, transition: ir.Transition, count: str, goal_words: int
) -> str:
    enabled, disabled, done = part.label(), part.label(), part.label()
    part.known = {}  # Computing a value again is cheaper than keeping it for so long.
    for is_fault, checks in itertools.groupby(transition.checks, lambda check: check.is_fault):
        stops = [check.stops for check in checks]
        if is_fault:  # One jump for them all: unoptimized code spills every value at each.
            part.leave_if(part.value(ir.any_of(stops)), "faulted")
        else:
            for reason in stops:
                part.leave_if(part.value(reason), disabled)
    _emit_successor(part, transition, count)
    if transition.marks:
        likely = ', !prof !{!"branch_weights", i32 99, i32 1}'
        part.leave_if(part.let("icmp eq i64* %marks, null"), enabled, likely)
        first = part.at("%marks", part.let(f"mul i64 {count}, {goal_words + 1}"))
        part.store_bits(first, goal_words, transition.marks)
    part.enter(enabled)
    one_more = part.let(f"add i64 {count}, 1")
    part.enter(disabled, after=done)
    part.enter(done)
    part.known = {}  # It may have been jumped over.
    return part.let(f"phi i64 [{one_more}, %{enabled}], [{count}, %{disabled}]")


def _observe(packing: Packing, observed: Sequence[ir.Expr], fault: ir.Expr) -> str:
    observe = _Function("observe", "i64* %state, i64* %flags", packing)
    observe.leave_if(observe.value(fault), "faulted")
    observe.store_bits("%flags", len(observed) // 64 + 1, dict(enumerate(observed)))
    return observe.text("0")
