"""Choose the rule for a hint."""

from collections import abc
from typing import IO, Any, Literal, is_protocol

import numpy as np

from typedpipes.hints.checking import opaque
from typedpipes.hints.checking.containers import Attributes, Entries, Items, Keys, Positions
from typedpipes.hints.checking.rules import (
    Anything,
    Constrained,
    Deferred,
    Either,
    Instance,
    OneOf,
    Rule,
    Satisfies,
)
from typedpipes.hints.model.ancestry import is_typeddict
from typedpipes.hints.model.constraints import Jaxtyping, constraints_of, is_left_to_checker
from typedpipes.hints.model.forms import AnyHint, Form, forms_of, is_jaxtyping, is_unchecked
from typedpipes.hints.model.generics import layout_of, type_arguments
from typedpipes.hints.model.records import extra_items, fields_of, protocol_members, record_kind
from typedpipes.hints.model.syntax import Hint, Keyed, memoized
from typedpipes.hints.model.trust import binding_only

# Python allows 20 nested loops in a function, and mutually recursive records multiply quickly.
_MAX_NESTING = 12
_MAX_INLINED_RECORDS = 64
_TEXT = (str, bytes, bytearray, range, memoryview)
_INTERFACES = (abc.Iterable, abc.Reversible, abc.Container)


@memoized
def rule_for(hint: Hint) -> Rule:
    """The rule that tests values against `hint`."""
    with binding_only():
        return _Planner().rule(hint)


class _Planner:
    def __init__(self) -> None:
        self._open: list[Keyed] = []
        self._records = 0

    def rule(self, hint: Hint) -> Rule:
        members = [self._member(form) for form in forms_of(hint)]
        if any(isinstance(member, Anything) for member in members):
            members = [Anything()]
        rule = members[0] if len(members) == 1 else Either(members)
        rule.hint = hint
        return rule

    def _member(self, form: Form) -> Rule:
        # What we make of jaxtyping's shapes serves to compare hints. Values are left to it.
        ours = tuple(item for item in form.metadata if not is_jaxtyping(item))
        constraints = constraints_of(form._replace(metadata=ours))
        constraints += map(Jaxtyping, filter(is_jaxtyping, form.metadata))
        rule = Anything() if is_left_to_checker(constraints) else self._guarded(form)
        rule.hint = form.bare
        if constraints:
            rule = Constrained(rule, constraints)
        rule.hint = form.hint
        return rule

    def _guarded(self, form: Form) -> Rule:
        """The rule for a form, put off until run time where inlining it might never end."""
        is_record = record_kind(form.bare) is not None
        self._records += is_record
        key = Keyed(form.bare)
        crowded = is_record and self._records > _MAX_INLINED_RECORDS
        deep = len(self._open) >= _MAX_NESTING and (is_record or form.args)
        if key in self._open or crowded or (deep and form.origin is not Literal):
            return Deferred(lambda: rule_for(form.bare), _outline(form.origin))
        self._open.append(key)
        rule = self._bare(form)
        self._open.pop()
        return rule

    def _bare(self, form: Form) -> Rule:
        cls = form.origin
        if cls is Any or cls is object:
            return Anything()
        if cls is Literal:
            return OneOf(form.args)
        if cls is IO:
            return Satisfies(opaque.stream_test(form))
        if cls is abc.Callable:
            return Satisfies(opaque.callable_test(form))
        if cls is type and form.args:
            return Satisfies(opaque.class_test(form))
        if cls is AnyHint:
            return Satisfies(opaque.hint_test(form))
        if is_unchecked(form):
            return Instance(_outline(cls))
        if is_protocol(cls):
            data = protocol_members(form.bare)[0]
            return Attributes(Satisfies(opaque.methods_test(form)), self._rules(data))
        if (fields := fields_of(form.bare)) is None or issubclass(cls, frozendict):
            return self._container(form)
        rules = self._rules({name: field.hint for name, field in fields.items()})
        if is_typeddict(cls):
            optional = {name for name, field in fields.items() if not field.required}
            return Keys(rules, optional, self.rule(extra_items(form.bare)))
        return Attributes(self._container(form) if _is_collection(cls) else Instance(cls), rules)

    def _rules(self, hints: dict[str, Hint]) -> dict[str, Rule]:
        return {name: self.rule(hint) for name, hint in hints.items()}

    def _container(self, form: Form) -> Rule:
        cls = form.origin
        if issubclass(cls, (*_TEXT, np.ndarray)):
            return Instance(cls)
        if issubclass(cls, tuple):
            head, rest, tail = ([self.rule(h) for h in part] for part in layout_of(form.bare))
            if head or tail or not rest:
                return Positions(cls, head, rest, tail)
            return Instance(cls) if _all_pass(rest) else Items(Instance(cls), cls, rest[0])
        declares = form.args and not issubclass(cls, list | set | frozenset | dict)
        outer = Satisfies(opaque.generic_test(form)) if declares else Instance(cls)
        if issubclass(cls, abc.Mapping):
            contents = [self.rule(h) for h in type_arguments(form.bare, abc.Mapping) or ()]
            return outer if _all_pass(contents) else Entries(outer, cls, *contents)
        if cls in _INTERFACES or issubclass(cls, abc.Collection):
            base = cls if cls in _INTERFACES else abc.Iterable
            contents = [self.rule(h) for h in type_arguments(form.bare, base) or ()]
            return outer if _all_pass(contents) else Items(outer, cls, contents[0])
        return outer


def _all_pass(rules: list[Rule]) -> bool:
    return all(isinstance(rule, Anything) for rule in rules)


def _is_collection(cls: type) -> bool:
    return issubclass(cls, abc.Collection) and not issubclass(cls, tuple)


def _outline(cls: type) -> type:
    if is_typeddict(cls):
        return dict
    return object if is_protocol(cls) else cls
