"""No message shows a query value or a user name, and files that differ keep different names."""

import re

import pytest

from typedpipes.hints.display.redaction import redact, redact_path, redact_queries


def without_digests(text):
    return re.sub(r"\?~[0-9a-f]{12}", "?~", text)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://u:p@ss@h/a@b", "https://h/a@b"),
        ("https://ann@h/a", "https://h/a"),
        ("https://u:12/x@h/a", "https://h/a"),
        ("s3://KEY:s/e@cret@bucket/a", "s3://bucket/a"),
        ("s3://KEY:12/x@bucket", "s3://bucket"),
        ("zip://a.txt::ftp://u:p@h/x.zip", "zip://a.txt::ftp://h/x.zip"),
        ("https://h/a?k=1", "https://h/a?~"),
        ("https://h/a?v=1&w=2;token=abc", "https://h/a?~"),
        ("https://h/a?dotted.opaque.token-7", "https://h/a?~"),
        ("https://h/a#access_token=abc", "https://h/a?~"),
        ("https://h/a?token=ab::cd", "https://h/a?~"),
        ("https://h/a?X-Amz-Date=1&X-Amz-Signature=f", "https://h/a"),
        ("tar://a?token=ab::simplecache::s3://b/c", "tar://a?~::simplecache::s3://b/c"),
        ("s3://bucket/a#b=1.txt", None),
        ("s3://bucket/shard-??.tar", None),
        ("http://h:80/a@b", None),
        ("http://example.com:80/a@b/c", None),
        ("abfs://container@account.dfs.core.windows.net/a", None),
        ("/data/me@home/photo.php?id=1", None),
        ("icons@2x/a.png", None),
    ],
)
def test_messages_and_paths(text, shown):
    for hide in redact, redact_path:
        assert without_digests(hide(text)) == (shown or text)
        assert hide(hide(text)) == hide(text)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("got 'https://h/a?k=a%2Fb/c': 403", "got 'https://h/a?~': 403"),
        ("https://h/a?k=1, line 3", "https://h/a?~, line 3"),
        ("https://h/a?abc.def", "https://h/a?~"),
        ("no example.com/a?k=1 here", "no example.com/a?~ here"),
        ("'ann:hunter2@host/a?secret'", "'host/a?~'"),
        ("ann@example.com/a", "example.com/a"),
        ("Ask ann@example.com. Why?Because: 3 @ 4", None),
    ],
)
def test_messages(text, shown):
    assert without_digests(redact(text)) == (shown or text)


def test_a_log_line_has_no_host():
    assert without_digests(redact_queries('"GET /a?k=1 HTTP/1.1"')) == '"GET /a?~ HTTP/1.1"'


def test_paths_differ_where_files_may():
    queries = ["key=a", "key=b", "author=a", "sha=a", "id=1&sig=x", "id=2&sig=x", "se=1", "se=2"]
    assert len({redact_path(f"https://h/get?{query}") for query in queries}) == len(queries)
    assert redact_path("https://h/a?id=1&se=1&sig=x") == redact_path("https://h/a?id=1&se=2&sig=y")


def test_a_members_path_keeps_its_name():
    for member in redact_path("https://h/x.tar?k=1") + "/a.jpg", "https://h/x.tar/why?not.txt":
        assert redact_path(member) == member
