import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import ppl_pfn
from ppl_pfn.cli.main import main

pytest.importorskip("matplotlib")

MARKUP = '</pre></title><b class="x">&amp;'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.urls = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_page_is_self_contained_and_keeps_text_as_text(programs, group_data, exact_groups, tmp_path):
    data = group_data | {"county": [MARKUP] * 4 + group_data["county"][4:]}
    fit = ppl_pfn.parse(f"# {MARKUP}\n{programs['groups']}").fit(data)
    report = ppl_pfn.write_report(fit, tmp_path / "report.html", query={"county": [MARKUP]}, title=MARKUP)
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert report.reliable and not report.notices and "b" not in page.tags
    assert page.texts.count(MARKUP) >= 3  # the title, the heading and the query
    assert any(text.startswith(f"# {MARKUP}\n") for text in page.texts)
    images = [url.removeprefix("data:image/svg+xml;base64,") for url in page.urls if not url.startswith("#")]
    image_texts = [[*ElementTree.fromstring(base64.b64decode(image)).itertext()] for image in images]
    assert len(images) == 6 and {MARKUP, "$5 to $9^"} <= {*image_texts[0]}
    mean = float(page.texts[page.texts.index(f"a[county={MARKUP}]") + 1])
    assert mean == pytest.approx(exact_groups.weights()[0][1], abs=0.02)


def test_command_states_a_misfit_and_an_unreliable_result(programs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flat.ppl").write_text(programs["flat"])
    (tmp_path / "data.csv").write_text("y\n" + "\n".join(map(str, np.linspace(-3, 3, 12))))
    monkeypatch.setattr("ppl_pfn.inference.draws.MIN_ESS", np.inf)
    assert main(["report", "flat.ppl", "data.csv", "-o", "report.html"]) == 3
    text = "".join(Page((tmp_path / "report.html").read_text(encoding="utf-8")).texts)
    for expected in ("rarely match the data's 'sd'", "Posterior: ESS"):
        assert expected in text
    assert "passed its diagnostics" not in text and "rarely match" in capsys.readouterr().err
    assert main(["report", "flat.ppl", "data.csv", "-o", "report.csv"]) == 2
