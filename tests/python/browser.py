"""A report in Chromium, read as a person would: by its labels, its axes and its shapes."""

import contextlib
import json
import re
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.support.ui import Select

CHART = """
const [title, subtitle] = arguments;
return [...document.querySelectorAll("figure")].find((figure) =>
  figure.querySelector("figcaption b").textContent === title &&
  figure.querySelector("figcaption").textContent.endsWith(subtitle));
"""
SHAPES = """
const all = (selector, from = arguments[0]) => [...from.querySelectorAll(selector)];
const ticks = (axis) => all(`.${axis}-tick`).map((t) => [t.textContent, +t.getAttribute(axis)]);
const corners = (shape) => (shape ? [...shape.points].map((point) => [point.x, point.y]) : []);
return [ticks("x"), ticks("y"), all(".curve").map((curve) => ({
  line: corners(curve.querySelector("polyline")),
  band: corners(curve.querySelector("polygon")),
  whiskers: all(".whisker", curve).flatMap((line) =>
    [line.y1, line.y2].map((y) => [line.x1.baseVal.value, y.baseVal.value])),
}))];
"""
TABLE = """
const table = document.querySelector(arguments[0] + " table");
return [...table.rows].map((row) => [...row.cells].map((cell) => cell.textContent));
"""


@contextlib.contextmanager
def chromium():
    """With the driver's path given, selenium downloads nothing."""
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not binary or not driver:
        pytest.skip("no browser: install chromium and chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for flag in (
        "--headless",
        "--no-sandbox",  # which root cannot use
        "--disable-gpu",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--window-size=1280,900",
    ):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    options.add_experimental_option("perfLoggingPrefs", {"enablePage": False})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.get("about:blank")
        yield browser


def figure_of(label):
    """The number in a label such as "25%", "1,200" or "1.5K"."""
    digits, unit = re.fullmatch(r"(.*?)([%KM]?)", label.replace("\N{MINUS SIGN}", "-")).groups()
    return float(digits.replace(",", "")) * {"": 1, "%": 0.01, "K": 1e3, "M": 1e6}[unit]


def axis_reader(ticks):
    """From a place to its value. Places are rounded to 0.01 pixels, those of the ticks too."""
    (first, start), (last, end) = [(figure_of(label), at) for label, at in (ticks[0], ticks[-1])]
    per_pixel = (last - first) / (end - start)
    return lambda at: pytest.approx(first + (at - start) * per_pixel, abs=abs(0.03 * per_pixel))


class Page:
    def __init__(self, browser, path):
        self.browser, self.url = browser, path.as_uri()
        browser.get_log("performance")
        browser.get(self.url)
        self.settle()

    def settle(self):
        """Waits for the charts, which are drawn once they know their width."""
        self.browser.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")
        assert self.browser.get_log("browser") == []

    def requests(self):
        events = [json.loads(e["message"])["message"] for e in self.browser.get_log("performance")]
        sent = [event for event in events if event["method"] == "Network.requestWillBeSent"]
        return [event["params"]["request"]["url"] for event in sent]

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((n) => n.textContent)"
        return self.browser.execute_script(script, selector)

    def sections(self):
        return self.texts("nav a:not([hidden])")

    def table(self, selector):
        titles, *rows = self.browser.execute_script(TABLE, selector)
        return [dict(zip(titles, row, strict=True)) for row in rows]

    def reveal(self, element):
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        self.settle()
        return element

    def click(self, section, label):
        path = f"//*[@id='{section}']//button[.='{label}']"
        self.reveal(self.browser.find_element("xpath", path)).click()

    def choose(self, selector, option):
        Select(self.find(selector)).select_by_visible_text(option)
        self.settle()

    def hover(self, element):
        """The cells of the tooltip, with the pointer at the element's centre."""
        ActionChains(self.browser, duration=0).move_to_element(self.reveal(element)).perform()
        assert self.find("#tooltip").is_displayed()
        return self.texts("#tooltip :is(span:not(.chip), b)")

    def chart(self, title, subtitle=""):
        return self.browser.execute_script(CHART, title, subtitle)

    def curves(self, title, subtitle=""):
        """Each curve's "line", "band" and "whiskers" as (x, y), read off the axes' labels."""
        x_ticks, y_ticks, curves = self.browser.execute_script(SHAPES, self.chart(title, subtitle))
        x_at, y_at = axis_reader(x_ticks), axis_reader(y_ticks)
        return [
            {shape: [(x_at(x), y_at(y)) for x, y in corners] for shape, corners in curve.items()}
            for curve in curves
        ]

    def resize(self, width, height=900):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.settle()
