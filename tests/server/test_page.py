"""The web page, tested in Chromium and Firefox. `AXE_CORE_PATH` names axe-core's `axe.min.js`."""

import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import Error, expect, sync_playwright

import lesionlab
from lesionlab.tables.predictions import read_predictions

expect.set_options(timeout=30_000)

PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1280, "height": 800}
RESULT_PATTERN = re.compile("risk of malignancy")
chromium_only = pytest.mark.parametrize("browser", ["chromium"], indirect=True)


@contextmanager
def skip_on_unknown_command():
    try:
        yield
    except Error as error:
        if "unknown command" not in error.message:
            raise
        pytest.skip(f"This Firefox is too old for this Playwright; see docs/serving.md. {error.message}")


@pytest.fixture(scope="module")
def playwright():
    with sync_playwright() as instance:
        yield instance


@pytest.fixture(scope="module")
def browsers():
    """The launched browsers by name. Their processes end with Playwright's."""
    return {}


@pytest.fixture(params=["chromium", "firefox"])
def browser(request, playwright, browsers):
    name = request.param
    executable = shutil.which(name) or (name == "chromium" and shutil.which("google-chrome"))
    if not executable:
        pytest.skip(f"{name} is not installed")
    if name not in browsers:
        # This channel drives a stock Firefox through WebDriver BiDi.
        channel = "moz-firefox" if name == "firefox" else None
        with skip_on_unknown_command():
            browsers[name] = getattr(playwright, name).launch(executable_path=executable, channel=channel)
    return browsers[name]


@pytest.fixture(scope="module")
def page_url(start_server, detailed_run, lesions):
    with start_server("--model", detailed_run.out, "--similar", lesions, "--prevalence", 0.1) as (url, _):
        yield url


@pytest.fixture
def page(browser, page_url):
    with skip_on_unknown_command():
        browser_page, errors = browser.new_page(viewport=PHONE), []
    browser_page.on("pageerror", lambda error: errors.append(error))
    browser_page.on(
        "request",
        lambda request: (
            request.url.startswith(("http://127.0.0.1:", "blob:", "data:")) or errors.append(request.url)
        ),
    )
    browser_page.goto(page_url)
    expect(browser_page.locator("#start")).to_be_visible()
    yield browser_page
    assert browser_page.evaluate("document.documentElement.scrollWidth <= innerWidth") and not errors
    browser_page.close()


def drop_files(page, *paths):
    page.evaluate(
        """(files) => {
            const dataTransfer = new DataTransfer();
            for (const [name, bytes] of files) {
                dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
            }
            const event = new Event("drop", { cancelable: true });
            document.dispatchEvent(Object.assign(event, { dataTransfer }));
        }""",
        [[path.name, list(path.read_bytes())] for path in paths],
    )


def wait_for_result(page, name=None):
    if name:
        expect(page.locator("#name")).to_have_text(name)
    expect(page.locator("#headline")).to_contain_text(RESULT_PATTERN)
    return page.locator("#headline").text_content()


def get_row(page, name):
    return page.locator("#rows button", has_text=name)


def download_table(page):
    with page.expect_download() as download:
        page.get_by_text("Download CSV").click()
    return download.value.path()


def test_details_belong_to_one_case(page, image_paths):
    first, second = image_paths[:2]
    drop_files(page, second)
    expected_headline = wait_for_result(page, second.name)
    page.reload()
    expect(page.locator("#start")).to_be_visible()
    drop_files(page, first)
    page.get_by_label("Age", exact=True).fill("20")
    page.get_by_label("Site", exact=True).select_option("palms/soles")
    page.get_by_label("itch").select_option("often")
    expect(page.locator("#inputs-used")).to_contain_text(re.compile("Age 20;.*palms/soles.*itch often"))
    drop_files(page, second)
    assert wait_for_result(page, second.name) == expected_headline
    for label in ("Age", "Site", "itch"):
        expect(page.get_by_label(label, exact=True)).to_have_value("")
    get_row(page, first.name).click()
    expect(page.get_by_label("Age", exact=True)).to_have_value("20")


def test_invalid_age_removes_the_result(page, image_paths):
    drop_files(page, image_paths[0])
    for text in ("200", "4o", "-1", "1e"):
        wait_for_result(page)
        page.get_by_label("Age", exact=True).fill(text)
        expect(page.locator("#answer")).to_have_text("No resultAge must be a number from 0 to 120, or empty.")
        expect(page.locator("#classification")).to_be_hidden()
        expect(page.locator("#rows .risk")).to_have_text("No result")
        page.get_by_label("Age", exact=True).fill("45,5")
    expect(page.locator("#inputs-used")).to_contain_text("Age 45.5;")


def test_rejected_image_can_be_retaken_without_losing_the_details(page, blurred_path, image_paths):
    drop_files(page, blurred_path)
    page.get_by_label("Age", exact=True).fill("61")
    expect(page.locator("#answer")).to_contain_text(re.compile("No result.*too blurred. Clean the lens"))
    expect(page.get_by_role("button", name="Add a new photograph")).to_be_visible()
    page.locator("#case-files").set_input_files(image_paths[0])
    expect(page.locator("#answer")).to_contain_text("1 of 2 images could not be used")
    expect(page.locator("#inputs-used")).to_contain_text("Age 61;")
    page.get_by_role("button", name="Remove image blurred.png").click()
    wait_for_result(page, image_paths[0].name)


def test_case_by_keyboard(page, image_paths):
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Choose images")).to_be_focused()
    page.locator("#files").set_input_files(image_paths[:3])
    # The rows are ranked again after each result.
    expect(page.locator("#rows button", has_text="%")).to_have_count(3)
    wait_for_result(page)
    names = page.locator("#rows .case-name").all_text_contents()
    for key in [*["Tab"] * 5, "ArrowDown"]:
        page.keyboard.press(key)
    wait_for_result(page, names[1])
    for _ in range(3):
        page.keyboard.press("Tab")
    page.keyboard.type("80")
    expect(page.locator("#inputs-used")).to_contain_text("Age 80;")
    expect(page.get_by_label("Age", exact=True)).to_be_focused()
    expect(page.locator("#name")).to_have_text(names[1])
    percents = page.locator("#probabilities .number").all_text_contents()
    values = [float(text.strip("<> %")) for text in percents]
    assert len(values) == 4 and values == sorted(values, reverse=True)
    expect(page.get_by_alt_text("Saliency map of")).to_be_visible()
    expect(page.locator("#similar-cases img")).to_have_count(5)
    page.get_by_text("About this model").press("Enter")
    statements = re.findall(r"probabilities [^.]*?([\d.]+%)", page.locator("main").inner_text())
    assert statements == ["10.0%", "10.0%"]


def test_click_after_typing_is_not_lost(page, image_paths):
    page.set_viewport_size(DESKTOP)
    drop_files(page, *image_paths[:8])
    wait_for_result(page)
    expect(page.locator("#rows li").last).to_be_in_viewport()
    names = page.locator("#rows .case-name").all_text_contents()
    page.get_by_label("diameter_mm").fill("0.1")
    # The new result arrives and changes the ranking while the button is pressed.
    get_row(page, names[1]).click(delay=600)
    wait_for_result(page, names[1])
    expect(get_row(page, names[0])).to_contain_text("0.1")
    expect(page.get_by_label("diameter_mm")).to_have_value("")


def test_spreadsheet_fills_and_joins_only_the_cases_dropped_with_it(page, image_paths, tmp_path):
    names = [path.stem for path in image_paths[:5]]
    columns = {"Lesion": ["A", "A", "B", "C"], "Age": [70, 70, "old", 30], "Gender": ["F", "F", "M", "M"]}
    pd.DataFrame({"Image": names[:4], **columns}).to_excel(tmp_path / "cases.xlsx", index=False)
    drop_files(page, *image_paths[:3], image_paths[4], tmp_path / "cases.xlsx")
    expect(page.locator("#message")).to_contain_text(f"3 of 4 images. No row for {image_paths[4].name}")
    expect(page.locator("#status")).to_have_text(
        re.compile(r"3 cases by risk, \d flagged, 1 without a result$")
    )
    expect(get_row(page, "2 images")).to_contain_text("70, female")
    drop_files(page, image_paths[3])
    wait_for_result(page, image_paths[3].name)
    page.get_by_label("Age", exact=True).fill("31")
    expect(page.get_by_label("Sex")).to_have_value("")
    drop_files(page, tmp_path / "cases.xlsx")
    expect(page.locator("#error")).to_contain_text("keeps the Age that you typed; the spreadsheet has 30")
    expect(page.locator("#inputs-used")).to_contain_text("Age 31; Sex male")


def test_unreachable_server_removes_the_result(page, image_paths):
    drop_files(page, image_paths[0])
    wait_for_result(page)
    page.evaluate("window.realFetch = fetch, window.fetch = () => Promise.reject(new TypeError()), null")
    page.get_by_label("Sex").select_option("male")
    expect(page.locator("#answer")).to_contain_text("No resultThe server did not respond")
    page.evaluate("window.fetch = realFetch, null")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#inputs-used")).to_contain_text("Sex male")


def test_photograph_precedes_the_map_and_abandoned_maps_are_aborted(page, image_paths, tmp_path):
    page.evaluate(
        """() => {
            const realFetch = fetch;
            window.mapSignals = [];
            window.fetch = (path, options) => path.includes("explain")
                ? new Promise(() => mapSignals.push(options.signal))
                : realFetch(path, options);
        }"""
    )
    Image.open(image_paths[1]).save(tmp_path / "undisplayable.tiff")
    for path in (image_paths[0], tmp_path / "undisplayable.tiff"):
        drop_files(page, path)
        wait_for_result(page, path.name)
        expect(page.get_by_alt_text(f"Photograph {path.name}")).to_have_js_property("naturalWidth", 128)
        expect(page.get_by_role("progressbar", name="saliency map")).to_be_visible()
    assert page.evaluate("mapSignals.map((signal) => signal.aborted)") == [True, False]


@chromium_only
def test_directory_is_ranked_and_downloaded_with_its_inputs(
    page, detailed_run, image_paths, non_lesion_images, tmp_path
):
    (directory := tmp_path / "=ward").mkdir()
    for path, name in zip(
        image_paths, ["<img src=x onerror=alert(1)>.jpg", 'a,"b".jpg', "c.jpg"], strict=False
    ):
        shutil.copy(path, directory / name)
    shutil.copy(non_lesion_images["window"], directory)
    (directory / "broken.jpg").write_text("not an image")
    (directory / "notes.txt").write_text("not an image file")
    page.locator("#directory").set_input_files(directory)
    wait_for_result(page)
    expect(page.locator("#rows li")).to_have_count(5)
    expect(page.locator("#skipped")).to_contain_text("=ward/notes.txt: not an image file")
    expect(page.locator("#rows")).to_contain_text("<img src=x")
    get_row(page, "c.jpg").click()
    wait_for_result(page, "=ward/c.jpg")
    page.get_by_label("Age", exact=True).fill("77")
    path = download_table(page)
    assert '"\'=ward/c.jpg"' in path.read_text()
    table = read_predictions(path).set_index("image")
    classifier = lesionlab.load_model(detailed_run, prevalence=0.1)
    metadata = pd.DataFrame({"image": ["c.jpg"], "age": [77]})
    expected = classifier.predict(tmp_path, metadata).set_index("image").loc[table.index]
    assert list(table)[: expected.shape[1]] == list(expected) and list(table["status"]) == list(
        expected["status"]
    )
    assert list(table["p_malignant"][:3]) == pytest.approx(
        sorted(expected["p_malignant"].dropna())[::-1], abs=1e-5
    )
    columns = pd.read_csv(path, dtype=str, index_col="image")
    assert columns["age"].dropna().to_dict() == {"'=ward/c.jpg": "77"}
    assert set(columns["model_id"]) == {classifier.ensemble.model_id}


@chromium_only
@pytest.mark.parametrize("image_count", [2, 16])
def test_summary_prints_on_one_page(page, image_paths, image_count):
    drop_files(page, image_paths[0])
    wait_for_result(page)
    page.locator("#case-files").set_input_files(image_paths[1:image_count])
    expect(page.get_by_alt_text("Saliency map of")).to_have_count(image_count)
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format="Letter"))) == 1
    page.emulate_media(media="print")
    expect(page.locator("#worklist")).to_be_hidden()
    for selector in ("#headline", "#inputs-used", "#provenance", ".notice"):
        expect(page.locator(selector)).to_be_visible()


@chromium_only
def test_token_and_file_chooser(page, start_server, run, lesions):
    with start_server("--model", run.out, "--token", "secret") as (url, _):
        page.goto(url)
        for token, error in (("wrong", "The token is incorrect."), ("secret", "")):
            page.get_by_label("token").fill(token)
            page.keyboard.press("Enter")
            expect(page.locator("#error")).to_have_text(error)
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Choose images").press("Enter")
        chooser.value.set_files(lesions / "images/SYN_0000001.jpg")
        wait_for_result(page, "SYN_0000001.jpg")


@pytest.mark.skipif(not os.environ.get("AXE_CORE_PATH"), reason="AXE_CORE_PATH is unset; see docs/serving.md")
def test_axe_reports_no_violation(page, image_paths, blurred_path):
    def assert_no_violation():
        script = "axe.run().then(({ violations }) => violations.map((item) => [item.id, item.nodes[0].html]))"
        assert page.evaluate(script) == []

    page.evaluate(Path(os.environ["AXE_CORE_PATH"]).read_text() + ";null")
    assert_no_violation()
    drop_files(page, *image_paths[:6], blurred_path)
    wait_for_result(page)
    page.locator("#case-files").set_input_files(blurred_path)
    expect(page.get_by_role("button", name="Remove image")).to_have_count(2)
    expect(page.get_by_alt_text("Saliency map of")).to_be_visible()
    page.get_by_text("About this model").click()
    assert_no_violation()
    page.set_viewport_size(DESKTOP)
    page.get_by_label("Age", exact=True).fill("old")
    expect(page.locator("#headline")).to_have_text("No result")
    assert_no_violation()
