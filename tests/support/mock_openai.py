"""A mock of the OpenAI API on loopback, with its documented limits. Its editor removes the test scene's shadows."""

import base64
import json
import threading
from collections import Counter
from contextlib import contextmanager
from email import message_from_bytes
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO

import numpy as np
from PIL import Image

API_KEY = "sk-test-0123456789abcdef"
EDIT_COST = (1500 * 8 + 2000 * 30) / 1e6
JUDGE_COST = (3000 * 1 + 200 * 5) / 1e6
SHADOW_RGB_GAIN = (2.37, 2.13, 1.78)
DISCONNECT = (200, None)
"""A response for which the request is billed, and the connection closes with no reply."""


def make_error_response(status, code, message="Request failed", error_type="invalid_request_error"):
    return status, {"error": {"message": message, "type": error_type, "code": code}}


def make_judge_response(*content):
    message = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": list(content)}
    return 200, {
        "id": "r",
        "object": "response",
        "status": "completed",
        "output": [message],
        "usage": {"input_tokens": 3000, "output_tokens": 200},
    }


def make_text_response(text):
    return make_judge_response({"type": "output_text", "text": text, "annotations": []})


def make_incomplete_response(reason):
    status, body = make_judge_response()
    return status, body | {"status": "incomplete", "incomplete_details": {"reason": reason}, "output": []}


def is_valid_edit_request(form):
    width, height = map(int, form["size"].split(b"x"))
    if "mask" in form:
        mask = Image.open(BytesIO(form["mask"]))
        image = Image.open(BytesIO(form["image"]))
        if (mask.format, mask.mode, mask.size) != ("PNG", "RGBA", image.size) or len(form["mask"]) > 4e6:
            return False
    return (
        width % 16 == height % 16 == 0
        and max(width, height) <= min(3840, 3 * min(width, height))
        and 655_360 <= width * height <= 8_294_400
        and form.keys().isdisjoint({"input_fidelity", "response_format"})
        and form["store"] == b"false"
    )


class MockOpenAIServer(ThreadingHTTPServer):
    """Serves the tasks "edit", "evaluate" and "select". Each task's requests are numbered from 1.

    Attributes:
        failed_evaluations: The numbers of the evaluations that report a remaining shadow.
        overrides: A (status, body) response, or a function that returns it, by (task, number) or (task, "all").
        transform_image: Applied to each edited Pillow image.
        reports_usage: Whether an edit's reply has token counts.
        response_headers: Sent with every response.
        request_counts: The requests received, by task.
        billed_counts: The requests billed, by task.
        prompts: Each request's (task, prompt).
        judge_requests: The body of each request to the judge.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.failed_evaluations = ()
        self.overrides = {}
        self.transform_image = lambda image: image
        self.reports_usage = True
        self.response_headers = {"retry-after-ms": "1"}
        self.request_counts = Counter()
        self.billed_counts = Counter()
        self.prompts = []
        self.judge_requests = []
        self._lock = threading.Lock()

    @property
    def billed_usd(self):
        counts = self.billed_counts
        return counts["edit"] * EDIT_COST + (counts["evaluate"] + counts["select"]) * JUDGE_COST

    def handle_edit(self, form):
        if form["model"] not in (b"gpt-image-2.6-flare", b"gpt-image-2.6-sunburst"):
            return make_error_response(404, "model_not_found", "no such model")
        if not is_valid_edit_request(form):
            return make_error_response(400, "invalid_value")
        return self._handle_task("edit", form["prompt"].decode(), partial(self._make_edit_response, form))

    def handle_judgement(self, request):
        self.judge_requests.append(request)
        schema = request["text"]["format"]
        if request["model"] != "gpt-6.1-terra" or not schema["strict"] or request["store"]:
            return make_error_response(404, "model_not_found", "no such model")
        prompt = request["instructions"] + " ".join(part.get("text", "") for part in request["input"][0]["content"])
        if schema["name"] == "Selection":
            selection = json.dumps({"reason": "<b>best</b>", "candidate": 2})
            return self._handle_task("select", prompt, lambda _: make_text_response(selection))
        return self._handle_task("evaluate", prompt, self._make_evaluation_response)

    def _handle_task(self, task, prompt, make_response):
        with self._lock:
            self.request_counts[task] += 1
            self.prompts.append((task, prompt))
            number = self.request_counts[task]
        override = self.overrides.get((task, number)) or self.overrides.get((task, "all"))
        status, body = (override() if callable(override) else override) or make_response(number)
        if status == 200:
            with self._lock:
                self.billed_counts[task] += 1
        return status, body

    def _make_edit_response(self, form, _number):
        pixels = np.asarray(Image.open(BytesIO(form["image"])), np.float32)
        if "mask" in form:
            is_editable = np.asarray(Image.open(BytesIO(form["mask"])))[..., 3] == 0
            is_shadow = is_editable & (pixels[..., 1] < 0.75 * np.median(pixels[~is_editable][::50, 1]))
            pixels[is_shadow] *= SHADOW_RGB_GAIN
        result = self.transform_image(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))
        buffer = BytesIO()
        result.resize(tuple(map(int, form["size"].split(b"x")))).save(buffer, "PNG", compress_level=0)
        body = {"created": 1, "data": [{"b64_json": base64.b64encode(buffer.getvalue()).decode()}]}
        if self.reports_usage:
            body["usage"] = {"input_tokens": 1500, "output_tokens": 2000}
        return 200, body

    def _make_evaluation_response(self, number):
        shadow_kept = number in self.failed_evaluations
        verdict = {"shadow_kept": shadow_kept, "content_invented": False, "feedback": "A dark patch."}
        return make_text_response(json.dumps(verdict))


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request_body = self.rfile.read(int(self.headers["Content-Length"]))
        api_key = self.headers["Authorization"].removeprefix("Bearer ")
        if api_key != API_KEY:
            self.server.request_counts["unauthorised"] += 1
            status, body = make_error_response(401, "invalid_api_key", f"Incorrect API key provided: {api_key}")
        elif self.path == "/v1/images/edits":
            status, body = self.server.handle_edit(self._parse_form(request_body))
        else:
            status, body = self.server.handle_judgement(json.loads(request_body))
        if body is None:
            return
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        for name, value in self.server.response_headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def _parse_form(self, request_body):
        message = message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + request_body)
        return {
            part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
            for part in message.get_payload()
        }

    def log_message(self, *_):
        pass


@contextmanager
def start_mock_server():
    with MockOpenAIServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
