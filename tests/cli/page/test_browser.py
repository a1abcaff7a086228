"""The page in headless Chromium, used as a reader would use it."""

import shutil

import pytest

from anesim.cli.main import main

webdriver = pytest.importorskip("selenium.webdriver", reason="needs the test extra")
Keys = webdriver.Keys

pytestmark = pytest.mark.slow

HOSTILE = '</script><img src=x onerror="document.title=1"><!--{{page.css}}&amp;'


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, page, *, width=1200, scheme="light"):
        send = self.driver.execute_cdp_cmd
        feature = {"name": "prefers-color-scheme", "value": scheme}
        send("Emulation.setEmulatedMedia", {"features": [feature]})
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        send("Emulation.setDeviceMetricsOverride", screen)
        self.driver.get(page.as_uri())

    def __call__(self, selector):
        return self.driver.find_element("css selector", selector)

    def each(self, selector, attribute="textContent"):
        found = self.driver.find_elements("css selector", selector)
        return [element.get_attribute(attribute) for element in found]

    def cycle(self):
        return int(self("#cycle").get_attribute("value"))


@pytest.fixture(scope="module")
def chromium():
    if not (path := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and chromedriver")
    options = webdriver.ChromeOptions()
    for flag in "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage":
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(path)) as driver:
        yield driver


@pytest.fixture
def browser(chromium):
    """The page forbids every request, so one that it made would be in the log too."""
    yield Browser(chromium)
    assert chromium.get_log("browser") == []


@pytest.fixture(scope="module")
def network(tour):
    import onnx

    model = onnx.load(tour / "cnn.onnx")
    model.graph.node[0].name = HOSTILE
    onnx.save(model, path := tour / "<b>.onnx")
    assert main(["run", str(path), "--random", "0", "--html", str(tour / "cnn.html")]) == 0
    return tour / "cnn.html"


def test_it_opens_on_the_overflow(browser, overflow, data_of):
    browser.open(overflow)
    assert browser.cycle() == data_of(overflow)["journey"]["overflow"]
    assert "lane 0 overflows" in browser("#status").text
    assert browser.each(".core.busy", "id") == ["core-0"]
    assert browser.each("#terms .bad td")[1:5] == ["33", "1000", "1", "1000"]
    assert "divide the weights" in browser("#findings").text


def test_the_keyboard_moves_through_the_cycles(browser, overflow, data_of):
    browser.open(overflow)
    first = data_of(overflow)["firstCycle"]
    browser("body").send_keys(Keys.TAB, Keys.TAB)
    browser.driver.switch_to.active_element.send_keys(Keys.HOME, Keys.RIGHT, Keys.RIGHT)
    assert browser.cycle() == first + 2
    assert browser.each(".awaited", "id") == ["block-control"]
    assert browser.each(".block.busy") == []

    browser("#journey .link").send_keys(Keys.ENTER)  # a word that opens a packet
    assert {"block-control", "block-registers"} <= set(browser.each(".block.busy", "id"))

    browser("#cycle").send_keys(Keys.CONTROL, "a", Keys.NULL, "999999", Keys.ENTER)
    assert browser.cycle() == first + sum(data_of(overflow)["frames"]["cycles"]) - 1


def test_it_plays_and_pauses(browser, overflow):
    from selenium.webdriver.support.wait import WebDriverWait

    browser.open(overflow)
    browser("#scrubber").send_keys(Keys.HOME)
    start = browser.cycle()
    browser("#play").send_keys(Keys.SPACE)
    WebDriverWait(browser.driver, 30, 0.05).until(lambda _: browser.cycle() > start)
    browser("#play").send_keys(Keys.SPACE)
    paused = browser.cycle()
    browser.driver.execute_async_script("setTimeout(arguments[0], 200)")
    assert (browser.cycle(), browser("#play").text) == (paused, "Play")


def test_layers_sort_and_tasks_show_their_fields(browser, network, data_of):
    browser.open(network)
    cycles = [layer["cells"]["Cycles"][0] for layer in data_of(network)["layers"]]
    for descending in True, False:
        browser("#layers th:nth-child(5) button").send_keys(Keys.ENTER)
        shown = [int(text.replace(",", "")) for text in browser.each("#layers td:nth-child(5)")]
        assert shown == sorted(cycles, reverse=descending) != cycles

    browser('#layers [aria-label="Fields of task 0"]').click()
    assert "Cin.Cin 3 " in browser("#fields").text
    browser.driver.switch_to.active_element.send_keys(Keys.ESCAPE)
    assert not browser("#task").is_displayed()
    assert len(browser.each("#roofline circle")) == 4
    assert "MAC lanes" in browser("#energy").text


def test_names_stay_text(browser, network):
    browser.open(network)
    browser('#layers [aria-label="Fields of task 0"]').click()
    assert browser.each("#layers td")[0] == HOSTILE
    assert browser("#task-title").text == f"Task 0: {HOSTILE}"
    assert (browser.each("img, b"), browser.driver.title) == ([], "<b>.onnx · anesim")


@pytest.mark.parametrize("width", [320, 1200])
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_fits_the_screen_and_follows_the_scheme(browser, network, width, scheme):
    browser.open(network, width=width, scheme=scheme)
    assert browser("html").get_property("scrollWidth") <= browser("html").get_property(
        "clientWidth"
    )
    paper, ink = (
        int(browser("body").value_of_css_property(name).split(",")[1])
        for name in ("background-color", "color")
    )
    assert (paper - ink) * (1 if scheme == "light" else -1) > 180
