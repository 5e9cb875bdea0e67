from lesionlab.reports.page import render_template


def test_a_page_escapes_its_values_and_shows_the_disclaimer(tmp_path):
    render_template("base.html", tmp_path / "page.html", title="<i>Naevi</i> é\udcff", warnings=["a < b"])
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<h1>&lt;i&gt;Naevi&lt;/i&gt; é\\udcff</h1>" in page
    assert "a &lt; b" in page
    assert "not a medical device" in page
