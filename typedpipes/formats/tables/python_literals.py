"""Lists and dicts as Python and numpy print them, which is how pandas writes them to a cell."""

import ast
import json
import re
from itertools import pairwise

_TOKEN = re.compile(r"""(?s)'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s\[\](){},:'"]+|\S""")
_NOT_A_LITERAL = "neither JSON nor a Python literal of strings and numbers"


def as_json(text: str) -> str:
    """Respell a Python literal as JSON. No code in it runs.

    >>> as_json("['a', (1, None)]"), as_json("['a' 'b']")
    ('["a", [1, null]]', '["a", "b"]')
    """
    tokens = _TOKEN.findall(text)
    spelled = tokens[:1]
    for before, token in pairwise(tokens):
        # numpy prints no commas, and Python would join two strings that have none between them.
        if before not in "[({,:" and token not in "])},:":
            if "," in tokens:
                raise ValueError(_NOT_A_LITERAL)
            spelled.append(",")
        spelled.append(token)
    try:
        return json.dumps(ast.literal_eval("".join(spelled)), default=list)
    except SyntaxError, ValueError, TypeError, RecursionError:
        raise ValueError(_NOT_A_LITERAL) from None
