"""What a type hint means at run time: resolve it, compare it, solve it and check values by it."""

from typedpipes.hints.checking.checks import compile_check, compile_loop, issubinstance
from typedpipes.hints.checking.diagnosis import mismatch
from typedpipes.hints.display.errors import ValidationError, format_rows, printable
from typedpipes.hints.display.text import describe, format_hint
from typedpipes.hints.model.arrays import ArraySpec, Finite, Shape, array_spec
from typedpipes.hints.model.declared import annotations_of
from typedpipes.hints.model.forms import require_hint, union_members, union_of, unwrap
from typedpipes.hints.model.generics import Typed, type_arguments, type_of
from typedpipes.hints.model.records import Field, fields_of, record_kind
from typedpipes.hints.model.resolution import resolve
from typedpipes.hints.model.scopes import Namespace, remember_scope
from typedpipes.hints.model.signatures import CallSignature, signature_of, written_signature
from typedpipes.hints.model.syntax import Hint, annotate, origin_of, subscript, substitute
from typedpipes.hints.relations.overlap import overlaps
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
