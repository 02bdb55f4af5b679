"""A MkDocs hook. The site has no copy of the checkout, so a link into that becomes its path."""

import re


def on_page_markdown(markdown, **_):
    return re.sub(r"\[`?([^]`]+)`?\]\(\.\./([^)#]+)[^)]*\)", _as_text, markdown)


def _as_text(link):
    text, path = link.groups()
    return f"`{text}`" if text.rstrip("/") in path else f"{text} (`{path}`)"
