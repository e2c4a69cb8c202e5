"""The manual's `python` and `bash` examples run, and its links resolve."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text("utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("deploy/*.md")])
}
RUNNERS = {"python": [sys.executable, "-c"], "bash": ["bash", "-euo", "pipefail", "-c"]}
SCRIPTS = {
    (page, language): "\n".join(blocks)
    for page, text in PAGES.items()
    for language in RUNNERS
    if (blocks := re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
}


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted({page for page, _ in SCRIPTS}))
def test_examples_run(page, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # Shell first: a page's Python may use what its commands made.
    for language in ("bash", "python"):
        if script := SCRIPTS.get((page, language)):
            result = subprocess.run(
                [*RUNNERS[language], script],
                cwd=tmp_path,
                env=os.environ | {"PATH": path},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=300,
            )
            assert result.returncode == 0, result.stderr


def list_anchors(text):
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^) ]+)\)", PAGES[page]):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target.read_text("utf-8")), link
