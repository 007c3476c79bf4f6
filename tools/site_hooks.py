"""MkDocs hooks that bring the README, the changelog and the examples into the site."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {
        "index.md": (ROOT / "README.md").read_text(),
        "changelog.md": (ROOT / "CHANGELOG.md").read_text(),
        "licence.md": f"# Licence\n\n```text\n{(ROOT / 'LICENSE').read_text()}```\n",
    }
    for example in (ROOT / "examples").glob("*.py"):
        pages[f"examples/{example.stem}.md"] = (
            f"# {example.name}\n\n```python\n{example.read_text()}```\n"
        )
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """Turn links between the files of the repository into links between pages."""
    markdown = re.sub(r"\]\((?:\.\./)?examples/(\w+)\.py\)", r"](examples/\1.md)", markdown)
    markdown = re.sub(r"\]\((?:\.\./)?CHANGELOG\.md", "](changelog.md", markdown)
    return markdown.replace("](docs/", "](").replace("](LICENSE)", "](licence.md)")
