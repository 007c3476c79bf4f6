"""Types that `ops` imports only for the checkers."""

from dataclasses import dataclass


@dataclass
class Document:
    text: str
