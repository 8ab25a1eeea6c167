"""Use the preview in Chromium, and print what was seen as JSON: `python browser_user.py SOURCE SCREENSHOT.png`.

Run it in a network namespace, since Chromium contacts outside hosts by itself.
"""

import json
import os
import shutil
import sys
from http import HTTPStatus

from selenium.webdriver import Chrome, ChromeOptions, ChromeService, Keys

from unshade.benchmarks.live import run_in_background, wait_until
from unshade.runtime.live.http_server import HttpServer, Response
from unshade.runtime.live.listeners import Endpoint
from unshade.runtime.live.session import LiveSession
from unshade.runtime.remover import Remover

MEASURE_DIFFERENCE = """
const image = document.querySelector("main img");
if (!image?.naturalWidth) return null;
const [width, height] = [image.naturalWidth / 2, image.naturalHeight];
const context = new OffscreenCanvas(2 * width, height).getContext("2d");
context.drawImage(image, 0, 0);
const [before, after] = [0, width].map((x) => context.getImageData(x, 0, width, height).data);
return before.reduce((sum, value, index) => sum + Math.abs(value - after[index]), 1) / before.length;
"""
REQUEST_FROM_OTHER_SITE = """
const [url, done] = arguments;
const image = Object.assign(new Image(), { src: `${url}sources/cam0/frame.jpg` });
const putRequest = fetch(`${url}sources/cam0/strength`, { method: "PUT", body: "2" });
const requests = [fetch(`${url}sources`), image.decode(), putRequest];
Promise.all(requests.map((request) => request.then(() => "allowed", () => "blocked")))
  .then(([read, image, put]) => done({ read, image, put }));
"""


def wait_for_difference(browser, max_difference):
    differences = []

    def is_below_maximum():
        differences.append(browser.execute_script(MEASURE_DIFFERENCE))
        return differences[-1] and differences[-1] < max_difference

    wait_until(is_below_maximum)
    return differences[-1]


def main(source, screenshot_path):
    options = ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for argument in ("--headless", "--disable-gpu", "--no-proxy-server", "--window-size=1200,800"):
        options.add_argument(argument)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    stream = Remover().stream()
    other_site = HttpServer(Endpoint("127.0.0.1", 0), lambda _: Response(HTTPStatus.OK, b"<p>other", "text/html"))
    with (
        run_in_background(LiveSession(stream, source, ["web"])) as session,
        Chrome(options, ChromeService(shutil.which("chromedriver"))) as browser,
    ):
        browser.get(session.sinks[0].name)
        difference = wait_for_difference(browser, 255)
        observations = {
            "difference_at_full_strength": difference,
            "text": browser.find_element("tag name", "body").text,
        }
        browser.save_screenshot(screenshot_path)
        browser.find_element("css selector", "main input").send_keys(Keys.HOME)
        observations["difference_at_zero_strength"] = wait_for_difference(browser, difference / 3)
        browser.get(f"http://{other_site.endpoint}/")
        observations["other_site"] = browser.execute_async_script(REQUEST_FROM_OTHER_SITE, session.sinks[0].name)
        observations["strength_after_other_site"] = stream.strength
    print(json.dumps(observations))


if __name__ == "__main__":
    main(*sys.argv[1:])
