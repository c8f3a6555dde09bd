"""Builds the manual as a web site in build/site. A broken link or anchor fails the build.

The pages are copied with the repository's layout, so that the same links work in both places.
"""

import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import ppgeo

ROOT = Path(__file__).resolve().parents[1]
PAGES = ROOT / "build" / "pages"
SITE = ROOT / "build" / "site"
# Users receive these classes but never construct them, so only the listed methods are public.
RETURNED_CLASSES = {
    "encoders.encoder.Encoder": ["forward", "freeze"],
    "encoders.pyramid.FeaturePyramid": ["forward"],
    "depth.estimator.DepthEstimator": ["__call__"],
    "runtime.runner.PolicyRunner": ["act", "reset"],
}


def api_entries() -> str:
    """Return a mkdocstrings entry for each public name of the package, and for the classes that the loaders return."""
    functions = []
    classes = []
    for name, module in sorted((ppgeo._HOMES | {"UserError": "core.errors"}).items()):
        entries = classes if name[0].isupper() else functions
        entries.append(f"::: ppgeo.{module}.{name}")
    returned = [f"::: ppgeo.{path}\n    options: {{members: {methods}}}" for path, methods in RETURNED_CLASSES.items()]
    blocks = ["## Functions", *functions, "## Options and errors", *classes, "## Returned objects", *returned]
    return "\n" + "\n\n".join(blocks) + "\n"


def gather_pages() -> None:
    shutil.rmtree(PAGES, ignore_errors=True)
    shutil.copytree(ROOT / "docs", PAGES / "docs")
    for name in ("README.md", "CHANGELOG.md"):
        shutil.copy(ROOT / name, PAGES)
    with (PAGES / "docs" / "api.md").open("a", encoding="utf-8") as page:
        page.write(api_entries())


class AddressChecker(HTMLParser):
    """Finds what Zensical lets pass: a link to a missing file that is not a page, or a resource on another host."""

    def __init__(self, page: Path) -> None:
        super().__init__()
        self.page = page

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        address = urlsplit(attributes.get("src") or attributes.get("href") or "")
        if address.netloc and tag != "a":
            sys.exit(f"{self.page}: loads {address.geturl()} from another host")
        is_local = not address.netloc and not address.scheme
        if is_local and not (self.page.parent / unquote(address.path)).exists():
            sys.exit(f"{self.page}: links to {address.path}, which is not in the site")


def main() -> None:
    gather_pages()
    if subprocess.call([sys.executable, "-m", "zensical", "build", "--strict", "--clean"], cwd=ROOT):
        sys.exit(1)
    for page in SITE.rglob("*.html"):
        if page.name != "404.html":  # Its addresses start at a server's root.
            AddressChecker(page).feed(page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    main()
