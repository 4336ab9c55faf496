"""MkDocs hooks that put the README, the changelog and each linked source file in the site."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[1]
# By their page in the site.
AT_THE_ROOT = {"index.md": "README.md", "CHANGELOG.md": "CHANGELOG.md"}
LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#\s]+(?=[)#])")
CODE_BLOCK = re.compile(r"(?ms)(^ *```.*?^ *```)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for page, path in AT_THE_ROOT.items():
        files.append(File.generated(config, page, abs_src_path=str(ROOT / path)))
    targets = {
        _target(file.src_uri, link)
        for file in files.documentation_pages()
        for link in LINK.findall(CODE_BLOCK.sub("", file.content_string))
    }
    for target in sorted(targets):
        if _page_of(target).startswith("source/") and (ROOT / target).exists():
            files.append(File.generated(config, _page_of(target), content=_listing(target)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Point each link at its target's page. MkDocs then refuses any that leads nowhere."""
    here = page.file.src_uri

    def relink(link: re.Match[str]) -> str:
        return _page_of(_target(here, link[0]))

    parts = CODE_BLOCK.split(markdown)
    if not here.startswith("source/"):
        parts[::2] = [LINK.sub(relink, prose) for prose in parts[::2]]
    return "".join(parts)


def _target(page: str, link: str) -> str:
    """The path from the project's root that a link on this page leads to."""
    return posixpath.normpath(link if page in AT_THE_ROOT else f"docs/{link}")


def _page_of(target: str) -> str:
    pages = {path: page for page, path in AT_THE_ROOT.items()}
    if target.startswith("docs/"):
        return target.removeprefix("docs/")
    return pages.get(target, f"source/{target.removeprefix('.')}.md")


def _listing(target: str) -> str:
    """A page with a file's text, or with that of each module in a folder."""
    paths = sorted((ROOT / target).glob("*.py")) or [ROOT / target]
    blocks = (f"````{path.suffix[1:]}\n{path.read_text(encoding='utf-8')}````\n" for path in paths)
    return f"---\nsearch: {{exclude: true}}\n---\n# `{target}`\n\n" + "\n".join(blocks)
