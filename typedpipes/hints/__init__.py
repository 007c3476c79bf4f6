"""What a type hint means at run time: resolve it, compare it, solve it and check values by it."""

from typedpipes.hints.arrays import ArraySpec, Finite, Shape, array_spec
from typedpipes.hints.checks import compile_check, compile_loop, issubinstance
from typedpipes.hints.declared import annotations_of
from typedpipes.hints.diagnosis import mismatch
from typedpipes.hints.display import describe, format_hint
from typedpipes.hints.errors import ValidationError, format_rows, printable
from typedpipes.hints.forms import require_hint, union_members, union_of, unwrap
from typedpipes.hints.generics import Typed, type_arguments, type_of
from typedpipes.hints.overlap import overlaps
from typedpipes.hints.records import Field, fields_of, record_kind
from typedpipes.hints.resolution import resolve
from typedpipes.hints.scopes import Namespace, remember_scope
from typedpipes.hints.signatures import CallSignature, signature_of, written_signature
from typedpipes.hints.solver import Solution, solve
from typedpipes.hints.subtyping import guarantees, issubtype
from typedpipes.hints.syntax import Hint, annotate, origin_of, subscript, substitute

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
    "compile_check",
    "compile_loop",
    "describe",
    "fields_of",
    "format_hint",
    "format_rows",
    "guarantees",
    "issubinstance",
    "issubtype",
    "mismatch",
    "origin_of",
    "overlaps",
    "printable",
    "record_kind",
    "remember_scope",
    "require_hint",
    "resolve",
    "signature_of",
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
