"""Every link between the project's pages leads somewhere, and so does every page that the source names."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

ROOT = Path(__file__).parents[2]
NOT_OURS = re.compile(r"\.(?!ci$).*|node_modules|__pycache__|dist|build")
FENCED = re.compile(r"^ *```.*?^ *```", re.S | re.M)
# From the project's root, and neither a link's target nor the tail of a longer path.
NAMED_PAGE = re.compile(r"(?<![\w/])(?<!\]\()docs/[\w/-]+\.md(?:#[\w-]+)?")


def files():
    for folder, children, names in os.walk(ROOT):
        children[:] = [name for name in children if not NOT_OURS.fullmatch(name)]
        yield from (Path(folder, name) for name in names)


def prose(page):
    return FENCED.sub("", page.read_text())


def links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    targets = re.findall(r"(?:\]\(|^\[[^\]]+\]: |\b(?:src|href)=\")([^\s)\"]+)", text, re.M)
    return [target for target in targets if not re.match(r"\w+:", target)]


def anchors(page):
    """As GitHub makes them: in lower case, without punctuation, and numbered when a heading is repeated."""
    found = []
    for heading in re.findall(r"^#+ (.*)", prose(page), re.M):
        words = re.sub(r"\]\(.*?\)|[^\w -]", "", heading).strip().lower()
        found.append(words.replace(" ", "-"))
    return {f"{name}-{n}" if (n := found[:at].count(name)) else name for at, name in enumerate(found)}


def resolves(link, source):
    path, _, anchor = unquote(link).partition("#")
    target = source.parent / path if path else source
    return target.exists() and (not anchor or (target.suffix == ".md" and anchor in anchors(target)))


def test_every_relative_link_and_anchor_resolves():
    found = [(page, link) for page in files() if page.suffix == ".md" for link in links(page)]
    assert (ROOT / "docs/README.md", "tutorial.md") in found
    broken = [f"{page.relative_to(ROOT)}: {link}" for page, link in found if not resolves(link, page)]
    assert not broken, "\n".join(broken)


def test_every_page_that_the_source_names_exists():
    # The agents in the tests read made-up pages.
    sources = [path for path in files() if not path.is_relative_to(ROOT / "tests")]
    found = [(path, name) for path in sources for name in NAMED_PAGE.findall(path.read_text(errors="ignore"))]
    assert (ROOT / "clients/python/README.md", "docs/integrations/python.md") in found
    top = ROOT / "README.md"
    missing = [f"{path.relative_to(ROOT)}: {name}" for path, name in found if not resolves(name, top)]
    assert not missing, "\n".join(missing)
