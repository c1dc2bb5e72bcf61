"""Copies the manual to build/docs, from which the site is built.

The README becomes the home page, and each file or directory outside docs/ that the manual links to
gets a page, so that the same links work in the repository and on the site.
"""

import os
import re
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DOCS, STAGED = ROOT / "docs", ROOT / "build" / "docs"
# Code is matched too, so that what looks like a link inside it is passed over.
LINK = re.compile(r"^(```+).*?^\1|`[^`\n]*`|^    [^\n]*|\]\((?!\w+:)(?P<to>[^)#]+)", re.S | re.M)


def uri(path: Path) -> str:
    """Where a file or directory of the repository goes on the site."""
    if path.is_relative_to(DOCS):
        return str(path.relative_to(DOCS))
    if path == ROOT / "README.md":
        return "index.md"
    # A directory whose name starts with a dot would be left out.
    return f"source/{str(path.relative_to(ROOT)).lstrip('.').removesuffix('.md')}.md"


def as_markdown(path: Path) -> str:
    if path.suffix == ".md":
        return path.read_text()
    title = f"# {path.relative_to(ROOT)}\n"
    if path.is_file():
        code = f"````{path.suffix[1:]}\n{path.read_text()}\n````\n"
        return f"---\nsearch: {{exclude: true}}\n---\n{title}\n{code}"
    readme = path / "README.md"
    names = sorted(p.name for p in path.iterdir() if p.is_file() and p != readme)
    listing = "".join(f"- [{name}]({name})\n" for name in names)
    return f"{readme.read_text() if readme.exists() else title}\n## Files\n\n{listing}"


def with_site_links(path: Path, pages: list[Path]) -> str:
    """The page for `path`. Whatever it links to outside docs/ is appended to `pages`."""

    def relink(link: re.Match[str]) -> str:
        if not link["to"]:
            # In a table, GitHub needs a bar in code to be escaped, and the site does not.
            return link[0] if link[1] else link[0].replace(r"\|", "|")
        target = ((path if path.is_dir() else path.parent) / link["to"]).resolve()
        if not target.exists():
            raise SystemExit(f"{path} links to {link['to']}, which does not exist")
        if target not in pages and not target.is_relative_to(DOCS):
            pages.append(target)
        return "](" + os.path.relpath(uri(target), Path(uri(path)).parent)

    return LINK.sub(relink, as_markdown(path))


def main() -> None:
    shutil.rmtree(STAGED, ignore_errors=True)
    shutil.copytree(DOCS, STAGED)
    pages = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
    for path in pages:
        page = STAGED / uri(path)
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(with_site_links(path, pages))


if __name__ == "__main__":
    main()
