"""MkDocs hooks. Of the checkout the site holds only the changelog; other links become paths."""

import re
from pathlib import Path

from mkdocs.structure.files import File


def on_files(files, config):
    text = Path(config.docs_dir).with_name("CHANGELOG.md").read_text(encoding="utf-8")
    files.append(File.generated(config, "changelog.md", content=text.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown, **_):
    markdown = markdown.replace("](../CHANGELOG.md", "](changelog.md")
    return re.sub(r"\[`?([^]`]+)`?\]\(\.\./([^)#]+)[^)]*\)", _as_text, markdown)


def _as_text(link):
    text, path = link.groups()
    return f"`{text}`" if text.rstrip("/") in path else f"{text} (`{path}`)"
