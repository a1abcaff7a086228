"""The page in headless Chromium, used as a reader would use it."""

import re
import shutil
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest

from anesim.cli.main import main
from anesim.sim import Model
from anesim.sim.compare import side_by_side
from anesim.sim.text import percent, quantity
from anesim.toolchain.builder import Affine, Conv, build_program

webdriver = pytest.importorskip("selenium.webdriver", reason="needs the test extra")
Keys = webdriver.Keys

pytestmark = pytest.mark.slow

VIEWS = ["#layers", "#roofline", "#timeline"]

# For each dot: whether it is under the roof, and whether the pointer finds it at its centre.
DOTS = """
const [a, b] = [0, 1].map((at) => document.querySelector("#roofline .roof").points[at]);
document.querySelector("#roofline").scrollIntoView();
return [...document.querySelectorAll("#roofline .dot")].map((dot) => {
  const { x, y, width, height } = dot.getBoundingClientRect();
  const roof = Math.max(b.y, a.y + (b.y - a.y) * (dot.cx.baseVal.value - a.x) / (b.x - a.x));
  const found = document.elementFromPoint(x + width / 2, y + height / 2);
  return dot.cy.baseVal.value >= roof - 0.01 && found === dot;
});
"""


class Browser:
    def __init__(self, driver):
        self.driver, self.script = driver, driver.execute_script

    def open(self, page, address="", *, width=1200, scheme="light"):
        send = self.driver.execute_cdp_cmd
        feature = {"name": "prefers-color-scheme", "value": scheme}
        send("Emulation.setEmulatedMedia", {"features": [feature]})
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        send("Emulation.setDeviceMetricsOverride", screen)
        self.driver.get("about:blank")  # or else a new address would not load the page again
        self.driver.get(page.as_uri() + address)

    def __call__(self, selector):
        return self.driver.find_element("css selector", selector)

    def each(self, selector, value="textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map((e) => e.{value})"
        return self.script(script, selector)

    def text(self, selector):
        return " ".join(" ".join(self.each(selector, "innerText")).split())

    def box(self, selector):
        return self.each(selector, "getBoundingClientRect().toJSON()")[0]

    def press(self, *keys):
        self.driver.switch_to.active_element.send_keys(*keys)

    def touch(self, selector):
        self.each(selector, "scrollIntoView({ block: 'start' })")
        box = self.box(selector)
        point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind, points in ("touchStart", [point]), ("touchEnd", []):
            event = {"type": kind, "touchPoints": points}
            self.driver.execute_cdp_cmd("Input.dispatchTouchEvent", event)

    def wait(self, condition):
        from selenium.webdriver.support.wait import WebDriverWait

        WebDriverWait(self.driver, 30, 0.05).until(lambda _: condition())

    def cycle(self):
        """That of the box, which the diagram's caption must share."""
        cycle = int(self.each("#cycle", "value")[0])
        assert self.each("#when strong") == [f"Cycle {cycle}"]
        return cycle

    def type_cycle(self, text, end=Keys.ENTER):
        self("#cycle").send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.DELETE, str(text), end)

    def marked(self):
        """The names that the three views mark, and the one in the address."""
        names = self.each("[aria-pressed=true]", "ariaLabel")
        return names + parse_qs(urlsplit(self.driver.current_url).fragment).get("layer", [])


def layer(view, name):
    return f'{view} [aria-label="{name}"]'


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


@pytest.fixture
def notebook(browser, tmp_path):
    """A function that shows a cell's result as a notebook does, and enters its frame."""

    def show(result):
        (path := tmp_path / "notebook.html").write_text(result._repr_html_(), encoding="utf-8")
        browser.open(path)
        browser.driver.switch_to.frame(0)
        browser.wait(lambda: browser.each("#card-title") not in ([], [""]))

    yield show
    browser.driver.switch_to.default_content()


def test_mouse_and_touch_choose_a_layer_in_any_view(browser, network):
    browser.open(network.page)
    for view, name in zip(VIEWS, ["twin3", "twin7", "soft"], strict=True):
        browser(layer(view, name)).click()
        assert browser.marked() == [name] * 4
        assert browser.text("#when").endswith(f"of {name}")

    browser.open(network.page, width=390)
    for view, name in zip(VIEWS, ["twin1", "twin5", "last"], strict=True):
        browser.touch(layer(view, name))
        browser.wait(lambda name=name: browser.marked() == [name] * 4)
        assert browser.text("#card-title") == name and 400 < browser.box("#card")["top"] < 700


def test_the_keyboard_chooses_in_any_view(browser, network):
    browser.open(network.page)
    browser("#layers thead th:last-child button").send_keys(Keys.TAB)
    browser.press(Keys.END, Keys.HOME, Keys.DOWN)
    second, third = list(network.report.by_layer())[1:3]
    assert browser.marked() == [second] * 4
    browser("#without-tasks summary").send_keys(Keys.TAB)
    browser.press(Keys.RIGHT)
    assert browser.each("#roofline :focus", "ariaLabel") == [third]
    browser.press(Keys.TAB)
    browser.press(Keys.END, Keys.LEFT)
    assert browser.each("#timeline :focus", "ariaLabel") == ["bend"]
    assert browser.marked() == ["bend"] * 4
    browser.press(Keys.ESCAPE)
    assert (browser.marked(), browser.text("#card-title")) == ([], "The whole run")


def test_the_address_keeps_any_name_and_names_stay_text(browser, network):
    browser.open(network.page)
    browser("#next").click()
    browser.driver.refresh()
    assert browser.marked() == [network.hostile] * 4
    browser('#card [aria-label="Fields of task 0"]').click()
    assert browser.text("#task-title") == f"Task 0: {network.hostile}"
    assert "Cin.Cin 16 " in browser.text("#fields")
    assert (browser.each("img, b"), browser.driver.title) == ([], "<b>.onnx · anesim")
    browser.press(Keys.ESCAPE)
    assert not browser("#task").is_displayed() and len(browser.marked()) == 4
    browser.script("location.hash = 'layer=gone&cycle=soon'")
    browser.wait(lambda: browser.text("#card-title") == "The whole run")
    assert browser.cycle() > 0


def test_a_tasks_first_cycle_leads_to_that_task(browser, network):
    browser.open(network.page)
    visited = browser.script("""
        const $ = (selector) => document.querySelector(selector);
        return [...document.querySelectorAll("#layers tbody tr")].flatMap((row) => {
          row.click();
          return [...document.querySelectorAll("#card .link")].map((task) => {
            task.click();
            $("#fields .link").click();
            return [task.textContent, $("#when .link").textContent, $("#task").open];
          });
        });""")
    count = len(network.report.tasks)
    assert visited == [[str(task), f"task {task}", False] for task in range(count)]


@pytest.mark.parametrize("width", [390, 1200])
def test_every_dot_is_under_the_roof_and_within_reach(browser, network, data_of, width):
    report, data = network.report, data_of(network.page)
    early = report.by_layer()[network.long]
    assert early.dram_read_bytes / early.device_seconds > 1e9 * report.config.memory_gbps
    points = [each["point"] for each in data["layers"] if each["point"]]
    fastest = max(1000 * p["tops"] / p["intensity"] for p in points)
    assert round(fastest, 9) <= report.config.memory_gbps
    assert len({(p["tops"], p["intensity"]) for p in points}) < len(points)

    browser.open(network.page, width=width)
    assert browser.script(DOTS) == [True] * len(points)


def test_the_card_is_that_of_a_layer_of_several_tasks(browser, network):
    report = network.report
    totals = report.by_layer()["soft"]
    tasks = [str(task.index) for task in report.tasks if task.layer == "soft"]
    browser.open(network.page, "#layer=soft")
    assert browser.each("[data-part=Placement] .link") == tasks and len(tasks) > 1
    assert f"{totals.cycles:,} cycles" in browser.text("[data-part=Time]")
    assert f"computing {totals.cycles_by_cause['compute'] / totals.cycles:.1%}" in browser.text(
        "#card"
    )
    assert quantity(totals.dram_write_bytes, "B") in browser.text("[data-part='DRAM traffic']")
    error = report.judgement.check.layer_errors["soft"]
    assert browser.text("[data-part=Error] h3") == f"Error {percent(error)}"


def test_energy_is_the_chosen_layers_and_includes_dram(browser, network):
    browser.open(network.page)
    assert browser.text("#verdict") == network.report.headline.replace(":", "", 1)
    for totals in network.report, network.report.by_layer()[network.hostile]:
        whole = quantity(totals.energy_joules + totals.dram_energy_joules, "J")
        assert browser.text("[data-part=Energy] h3") == f"Energy {whole}"
        assert f"DRAM {quantity(totals.dram_energy_joules, 'J')}" in browser.text("#card")
        assert whole in browser.text("#figures" if totals is network.report else "#layers .chosen")
        browser("#next").click()


def test_bound_by_is_plain_words_and_a_share(browser, network):
    browser.open(network.page)
    first = network.report.by_layer()[network.hostile]
    shown = browser.each("#layers td:nth-child(4)")
    assert shown[0] == f"reading weights, {first.cycles_by_cause['kernel'] / first.cycles:.0%}"
    assert [text for text in shown if not re.fullmatch(r"\w+ing[\w ]*, \d+%", text)] == [""]


def test_the_hosts_layer_lies_between_the_jobs(browser, network):
    browser.open(network.page)
    assert browser.each("#turns strong")[:3] == ["Job 1", "Host", "Job 2"]
    browser('#turns [aria-label="Choose bend"]').click()
    assert browser.marked() == ["bend"] * 4
    assert "on the host: the function atan is not supported" in browser.text("#card")
    left = [browser.box(layer("#timeline", name))["left"] for name in ("soft", "bend", "last")]
    assert left == sorted(set(left))
    browser(layer("#layers", "last")).click()
    browser("#scrubber").send_keys(Keys.LEFT)
    assert re.match(r"Job 1 is done.* The host takes its turn", browser.text("#status"))


def test_play_pauses_and_ends_with_the_job_done(browser, overflow, data_of):
    data = data_of(overflow)
    end = data["doorbells"][0] + sum(data["frames"]["cycles"])
    browser.open(overflow, "#cycle=200")
    browser("#play").send_keys(Keys.SPACE)
    browser.wait(lambda: browser.each("#cycle", "value") != ["200"])
    browser.press(Keys.SPACE)
    paused = browser.cycle()
    browser.driver.execute_async_script("setTimeout(arguments[0], 100)")
    assert (browser.cycle(), browser.text("#play")) == (paused, "Play")

    browser.type_cycle(end - 1)
    assert "The last task has ended" in browser.text("#status")
    browser("#play").click()
    browser.wait(lambda: browser.text("#play") == "Play")
    assert browser.cycle() == end and browser.text("#status").startswith("The job is done")
    assert browser.each(".block.busy, .block.awaited") == []


def test_a_typed_cycle_survives_leaving_and_coming_back(browser, network, overflow):
    def state():
        return browser.cycle(), browser.each("#scrubber", "value"), browser.text("#diagram")

    browser.open(network.page)
    browser.type_cycle(1003, Keys.TAB)
    typed = state()
    assert typed[0] == 1003
    browser.driver.get(overflow.as_uri())
    browser.driver.back()
    assert state() == typed
    browser.type_cycle("", Keys.TAB)
    assert state() == typed
    browser.type_cycle(10**9)
    assert browser.text("#status").startswith("Job 2 is done")


def test_it_opens_on_the_overflow_and_the_keyboard_moves_on(browser, overflow, data_of):
    browser.open(overflow)
    assert browser.cycle() == data_of(overflow)["journey"]["overflow"]
    assert "The accumulator overflows" in browser.text("#status")
    assert browser.each(".core.busy", "id") == ["block-core0"]
    assert browser.each("#terms .bad td")[1:5] == ["33", "1000", "1", "1000"]
    assert browser.text(".verdict") == "wrong" and "divide the weights" in browser.text("#findings")

    browser("#scrubber").send_keys(Keys.HOME, Keys.RIGHT, Keys.RIGHT)
    assert browser.cycle() == data_of(overflow)["doorbells"][0] + 2
    assert browser.each(".block.awaited, .block.busy", "id") == ["block-control"]
    browser("#journey .link").send_keys(Keys.ENTER)  # a word that opens a packet
    assert {"block-control", "block-registers"} <= set(browser.each(".block.busy", "id"))


def test_a_number_goes_through_tanh(browser, recorded):
    x = np.float16([0.5, -0.21875]).reshape(2, 1, 1)
    page, _ = recorded(build_program(x.shape, [Conv([[3, 2]], activation="tanh")]), x)
    browser.open(page)
    browser("#journey li:nth-child(3) .event:nth-of-type(3) .link").click()
    near, far = (f"{np.float16(np.tanh(at)):g}" for at in (1, 1.125))
    assert re.search(
        f"holds tanh.* 1.0625 lies between knot 8, which is {near} at 1, and knot 9, which is "
        f"{far} at 1.125. The weight.* is 0.5\\.",
        browser.text("#status"),
    )
    assert browser.each(".block.busy.followed", "id") == ["block-table"]
    assert (len(browser.each("#knots .knot")), len(browser.each("#knots .pair"))) == (33, 2)


def test_int8_has_a_roof_of_its_own(browser, recorded):
    x = np.full((16, 16, 32), 3, np.int8)
    wide = np.ones((128, 16, 3, 3), np.int8)
    layers = [Conv(np.eye(16, dtype=np.int8), dtype="int8"), Conv(wide, padding=1, dtype="int8")]
    layers.append(Conv(np.ones((1, 128), np.int8)))
    page, run = recorded(build_program(x.shape, layers, dtype="int8"), x)
    assert run.report.tasks[1].utilisation > 1
    browser.open(page)
    assert browser.script(DOTS) == [True] * 3
    assert "INT8 lanes: 22 TOP/s" in browser.each("#roofline text")
    assert "a 32-bit integer" in browser.text("#journey")


def test_a_planar_result_is_followed_too(browser, recorded):
    x = np.full((2, 2, 2), 1.5)
    browser.open(recorded(build_program(x.shape, [Affine(2, 1)]), x)[0])
    browser("#journey li:nth-child(2) .link").click()
    assert "gives 4 (0x4400)" in browser.text("#status")
    assert browser.each(".block.followed", "id") == ["block-planar"]
    browser("#roofline .idle").click()
    assert len(browser.marked()) == 4 and "planar engine" in browser.text("[data-part=Energy]")


def test_sorting_a_scrolled_table_shows_its_top(browser, network):
    totals = network.report.by_layer()
    browser.open(network.page, "#layer=last")
    assert browser.each("#layers", "scrollTop") > [100]
    browser("#layers th:nth-child(2) button").click()
    assert browser.each("#layers", "scrollTop") == [0]
    ranked = sorted(totals, key=lambda name: -totals[name].cycles)
    assert browser.each("#layers tbody button", "title") == [*ranked, "bend"]
    browser.press(Keys.ENTER)
    assert browser.each("#layers tbody button", "title")[-1] == ranked[0]


@pytest.mark.parametrize(("width", "scheme"), [(320, "light"), (390, "dark")])
def test_on_a_phone_long_names_stay_beside_their_figures(browser, network, width, scheme):
    browser.open(network.page, width=width, scheme=scheme)
    browser("#layers tbody tr:nth-child(2) button").click()
    assert browser.text("#card-title") == network.long
    browser.each("#layers", "scrollTo(9999, 0)")
    region, name, last = map(browser.box, ["#layers", ".chosen th", ".chosen td:last-child"])
    assert region["left"] == name["left"] and name["right"] <= last["left"]
    assert last["right"] <= region["right"] + 1 and name["height"] < 100
    assert browser.each("html", "scrollWidth") <= browser.each("html", "clientWidth")
    paper, ink = (
        int(browser("body").value_of_css_property(name).split(",")[1])
        for name in ("background-color", "color")
    )
    assert (paper - ink) * (1 if scheme == "light" else -1) > 180


def test_a_comparison_follows_a_layer_in_both_runs(browser, tour):
    import onnx

    model = onnx.load(tour / "tanh.onnx")
    model.graph.node[1].op_type, model.graph.node[1].name = "Atan", "bend"
    onnx.save(model, tour / "atan.onnx")
    models, page = [str(tour / name) for name in ("tanh.onnx", "atan.onnx")], tour / "both.html"
    assert main(["compare", *models, "--random", "0", "--html", str(page)]) == 0
    browser.open(page, width=390)
    assert browser.each("#sides h2") == [" A: tanh.onnx", " B: atan.onnx"]
    assert browser.each(".verdict") == ["done", "done"]
    assert re.search(r"\d% for output y", browser.text("#drift"))
    assert re.search(r"Energy −[\d.]+% A [\d.]+ nJ B [\d.]+ nJ", browser.text("#total"))
    browser(layer("#layers", "neuron")).click()
    assert ["tables" in text for text in browser.each("[data-part=Energy]")] == [True, False]
    browser.press(Keys.DOWN)
    assert browser.marked() == ["bend"] * 2 and "Atan, on the host" in browser.text("#card")
    assert browser.each("html", "scrollWidth") <= browser.each("html", "clientWidth")


def test_a_notebook_shows_a_report_as_the_page(browser, notebook, network):
    notebook(network.report)
    browser(layer("#timeline", "soft")).click()
    assert browser.each("[aria-pressed=true]", "ariaLabel") == ["soft"] * 3
    assert browser.each("#player", "hidden") == [True]  # which takes a Recorder
    assert browser.each("img, b") == []


def test_a_notebook_shows_runs_that_count_no_cycles(browser, notebook, network):
    x = np.ones((2, 1, 1))
    run = Model(build_program(x.shape, [Conv([[3, 2]])]), "reference").run([x])
    notebook(run)
    assert browser.text(".verdict") == "not compared" and "Products 2" in browser.text("#figures")
    notebook(side_by_side(run, run))
    assert "0.00% for output y" in browser.text("#drift")
