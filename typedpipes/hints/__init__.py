"""What a type hint means at run time: resolve it, compare it, solve it and check values by it."""

from typedpipes.hints.checking.checks import (
    compile_check,
    compile_joint_check,
    compile_loop,
    issubinstance,
    size_names,
)
from typedpipes.hints.checking.diagnosis import joint_mismatch, mismatch
from typedpipes.hints.display.errors import ValidationError, format_rows, printable
from typedpipes.hints.display.text import describe, format_hint
from typedpipes.hints.instances import (
    field_names,
    field_values,
    get_field,
    input_fields,
    record_builder,
    replace_fields,
)
from typedpipes.hints.model.arrays import ArraySpec, Finite, Shape, array_spec
from typedpipes.hints.model.declared import annotations_of
from typedpipes.hints.model.forms import at_bounds, require_hint, union_members, union_of, unwrap
from typedpipes.hints.model.generics import Typed, type_arguments, type_of
from typedpipes.hints.model.records import Field, extra_items, fields_of, record_kind
from typedpipes.hints.model.resolution import resolve
from typedpipes.hints.model.scopes import Namespace, remember_scope, written_signature
from typedpipes.hints.model.signatures import CallSignature, signature_of
from typedpipes.hints.model.syntax import Hint, annotate, origin_of, subscript, substitute
from typedpipes.hints.model.trust import binding_only, is_binding_only
from typedpipes.hints.relations.overlap import may_fit, overlaps
from typedpipes.hints.relations.solver import Solution, solve
from typedpipes.hints.relations.subtyping import guarantees, issubtype

__all__ = [
    "ArraySpec",
    "CallSignature",
    "Field",
    "Finite",
    "Hint",
    "Namespace",
    "Shape",
    "Solution",
    "Typed",
    "ValidationError",
    "annotate",
    "annotations_of",
    "array_spec",
    "at_bounds",
    "binding_only",
    "compile_check",
    "compile_joint_check",
    "compile_loop",
    "describe",
    "extra_items",
    "field_names",
    "field_values",
    "fields_of",
    "format_hint",
    "format_rows",
    "get_field",
    "guarantees",
    "input_fields",
    "is_binding_only",
    "issubinstance",
    "issubtype",
    "joint_mismatch",
    "may_fit",
    "mismatch",
    "origin_of",
    "overlaps",
    "printable",
    "record_builder",
    "record_kind",
    "remember_scope",
    "replace_fields",
    "require_hint",
    "resolve",
    "signature_of",
    "size_names",
    "solve",
    "subscript",
    "substitute",
    "type_arguments",
    "type_of",
    "union_members",
    "union_of",
    "unwrap",
    "written_signature",
]
