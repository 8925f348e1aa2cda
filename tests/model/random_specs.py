"""The source file of a random spec."""

from dataclasses import replace

from tests.model.random_classes import IMPORTS, Classes, indented
from tests.model.random_expressions import Helper, Scope, fits
from tests.model.random_types import BOOL, COLOR, INT, Scalar, declare, random_records

HEAD = "from enum import Enum\nfrom typing import Annotated\n\nfrom model import *\n"


def random_spec(random):
    return _Writer(random, risk=random.choice([0, 0, 0.05, 0.15])).spec()


class _Writer(Classes):
    def spec(self):
        random = self.random
        self.cell, box, state = random_records(random)
        lines = [IMPORTS, HEAD, COLOR, *self.side()]
        for part in random.sample([self.message, self.container, self.functions], 2):
            lines += part()
        lines += [*self.mixin(), *declare(random, self.cell, "Mixin, Record")]
        lines += indented(self._members())
        lines += [*declare(random, box), *declare(random, state), "SPARE = Cell()"]
        self.constants[self.cell] = "SPARE"
        reading = Scope((("s", state),))
        acting = replace(reading, may_change=True, may_choose=True)
        for returns in random.sample([INT, BOOL, replace(INT, optional=True), self.cell], 2):
            lines += self._helper(reading, returns)
        lines += self._helper(replace(acting, may_choose=random.random() < 0.5), INT)
        lines += self._helper(acting.repeated(), None)
        for number in range(random.choice([0, 1, 1, 2])):
            place, shape = self._field(reading)
            options = ", ".join(shape.literals())
            lines += ["@initial", f"def start{number}(s):", f"    {place} = choose([{options}])"]
        actions = [f"act{number}" for number in range(random.randint(2, 4))]
        for name in actions:
            lines += self._action(name, acting)
        return "\n".join([*lines, *self._properties(reading, actions), ""])

    @staticmethod
    def _is_scalar_field(shape, steps):
        return steps and isinstance(shape, Scalar)

    def _field(self, scope):
        """A scalar of the state, by constant indexes that are in range."""
        risk, self.risk = self.risk, 0
        found = self.place(Scope(scope.names[:1], depth=0), self._is_scalar_field)
        self.risk = risk
        return found

    def _members(self):
        scope = Scope((("self", self.cell),), depth=1)
        changing_alone = replace(scope, may_change=True)
        changing = changing_alone.having("k", INT)
        lines = ["@property", "def busy(self):", f"    return {self.of(BOOL, scope)}"]
        lines += ["@property", "def taken(self):", *indented(self._store(changing_alone))]
        lines.append(f"    return {self.of(INT, scope)}")
        lines += ["def bump(self, k):", *indented(self._store(changing))]
        self.helpers.append(Helper("{}.taken", (self.cell,), INT, changes=True))
        self.helpers.append(Helper("{}.busy", (self.cell,), BOOL))
        self.helpers.append(Helper("{}.bump({})", (self.cell, INT), None, changes=True))
        return lines

    def _helper(self, scope, returns):
        name = f"helper{len(self.helpers)}"
        inner = replace(scope, depth=1, returns=returns).having("c", self.cell).having("k", INT)
        body = self._block(inner, 2, ending=self._return)
        call = name + self.random.choice(["(s, {}, {})", "(s, {}, k={})", "(s, {})"])
        helper = Helper(call, (self.cell, INT), returns, scope.may_change, scope.may_choose)
        self.helpers.append(helper)
        return [f"def {name}(s, c, k=1):", *indented(body)]

    def _action(self, name, scope):
        options, head = [f"fairness={self.random.choice(['None', 'WEAK', 'WEAK', 'STRONG'])}"], "s"
        if self.random.random() < 0.4:
            options, head, scope = [*options, "i=range(-1, 1)"], "s, i", scope.having("i", INT)
        body = self._block(scope, 2, ending=self._progress)
        return [f"@action({', '.join(options)})", f"def {name}({head}):", *indented(body)]

    def _progress(self, scope):
        """Random assignments alone mostly leave a state as it was."""
        place, shape = self._field(scope)
        values = self.random.sample(shape.literals(), len(shape.literals()))
        after = f"{values[0]} if {place} != {values[0]} else {values[-1]}"
        guard = [f"require({place} != {values[0]})"] * (self.random.random() < 0.55)
        return [*guard, f"{place} = {after}"]

    def _properties(self, scope, actions):
        def differs():
            place, shape = self._field(scope)
            return f"{place} != {self.random.choice(shape.literals())}"

        def claim():
            return f"{differs()} or {self.of(BOOL, scope)}"

        unfair = self.random.choice(["", "", f"(unfair=[{actions[0]}])"])
        declared = [
            ("invariant", "First", claim()),
            ("invariant", "Second", f"{differs()} or {differs()}"),
            ("lemma", "Help", differs()),
            ("sometimes", "Seen", f"not ({claim()})"),
            ("terminal", "Done", f"not ({differs()})"),
            (f"liveness{unfair}", "Live", f"leads_to({claim()}, {differs()})"),
        ]
        return [f"@{kind}\ndef {name}(s):\n    return {text}" for kind, name, text in declared]

    def _block(self, scope, nesting, ending=lambda scope: []):
        lines = []
        for _ in range(self.random.randint(1, 1 + nesting)):
            if self.random.random() < 0.35:
                statement, scope = self._binding(scope)
            else:
                statement = self._statement(scope, nesting)
            lines += statement
        return lines + ending(scope)

    def _binding(self, scope):
        name = self.fresh()
        if scope.may_choose and self.random.random() < 0.35:
            items, shape = self.items(scope.repeated())
            return [f"{name} = choose({items})"], scope.having(name, shape).repeated()
        if self.random.random() < 0.4:
            shape = self.random.choice([INT, INT, BOOL, self.cell])
            return [f"{name} = {self.of(shape, scope)}"], scope.having(name, shape)
        place, shape = self.place(scope, lambda _, steps: steps)
        return [f"{name} = {place}"], scope.having(name, shape)

    def _statement(self, scope, nesting):
        def body(inner):
            return indented(self._block(inner, nesting - 1, ending=self._maybe_jump))

        def branch():
            lines = [f"if {self.test(scope)}:", *body(scope)]
            if self.random.random() < 0.2:
                lines += [f"elif {self.test(scope)}:", *body(scope)]
            return lines + (["else:", *body(scope)] if self.random.random() < 0.4 else [])

        def loop():
            items, target, inner = self.iterable(replace(scope, depth=1))
            lines = [f"for {target} in {items}:", *body(replace(inner, in_loop=True, depth=1))]
            return lines + (["else:", *body(scope)] if self.random.random() < 0.3 else [])

        def rebind():
            options = [(n, shape) for n, shape in scope.names if shape in (INT, BOOL, self.cell)]
            if not options:
                return None
            name, shape = self.random.choice(options)
            operator = self.random.choice(["=", "+=", "-="]) if shape == INT else "="
            return [f"{name} {operator} {self.of(shape, scope)}"]

        def procedure():
            call = self.call(None, scope)
            return call and [call]

        makers = [rebind, lambda: [f"assert {self.test(scope)}"] if self.dares() else None]

        def narration():
            place, _ = self._field(scope)
            return [f"say('P', ' '.join(sorted({{f'{{{place}}}', str(SPARE)}})))"]

        makers += [narration] * (scope.may_change and self.random.random() < 0.3)
        makers += [branch, branch, loop, loop] * (nesting > 0)
        if scope.may_change:
            makers += [lambda: self._store(scope)] * 3 + [procedure]
            makers.append(lambda: [f"require({self.test(scope)} or {self.test(scope)})"])
        return self.one_of(*makers) or ["pass"]

    def _store(self, scope):
        still = replace(scope, may_change=False, may_choose=False)
        place, shape = self.place(scope, lambda _, steps: steps)
        counter, bounds = self.place(still, lambda each, steps: steps and fits(each, INT))
        other, its = self.place(still, self._is_scalar_field)
        return self.one_of(
            lambda: [f"{place} = {self.fitting(shape, scope)}"],
            lambda: [f"{place} = {self.fitting(shape, scope)}"],
            lambda: (
                [f"{place}, {other} = {self.fitting(shape, scope)}, {self.fitting(its, scope)}"]
                if isinstance(shape, Scalar)
                else [f"{place} = {self.constants.get(shape) or self.of(shape, scope)}"]
            ),
            lambda: [f"if {counter} < {bounds.high + self.dares()}:", f"    {counter} += 1"],
        )

    def _return(self, scope):
        return [f"return {self.of(scope.returns, scope)}" if scope.returns else "return"]

    def _maybe_jump(self, scope):
        if self.random.random() < 0.55:
            return []
        jump = self.random.choice([self._return(scope)] + [["break"], ["continue"]] * scope.in_loop)
        if self.dares():
            jump = ["raise ValueError"]
        return jump if self.random.random() < 0.4 else [f"if {self.test(scope)}:", *indented(jump)]
