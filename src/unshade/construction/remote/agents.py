"""The editor and the judge that use OpenAI's models."""

import base64
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import cv2
import numpy as np
from openai.types.responses import Response
from pydantic import BaseModel

from unshade.construction.colour_correction import compute_margin
from unshade.construction.interfaces import Candidate, Case, DetailChange, ExcludedError, Verdict
from unshade.construction.metrics import fit_size
from unshade.construction.prompt_loader import Prompts
from unshade.construction.remote.alignment import Canvas, estimate_affine, warp_affine
from unshade.construction.remote.client import OpenAIClient, PaidRequest
from unshade.construction.remote.pricing import MAX_JUDGE_OUTPUT_TOKENS
from unshade.construction.settings import Settings
from unshade.core.image_ops import dilate_mask
from unshade.core.types import BoolMask, UInt8Array

MAX_JUDGE_IMAGE_LENGTH = 1024
MAX_JUDGE_REPLY_BYTES = 2**18
MAX_EDIT_REPLY_BYTES_PER_PIXEL = 6
"""An incompressible RGBA PNG in base64, rounded up."""
Answer = TypeVar("Answer", bound=BaseModel)


# The names, docstrings and fields of these two classes are sent to the judge as its schema, and stored replies have
# the fields.
class Evaluation(BaseModel):
    """The evaluator's answer."""

    shadow_kept: bool
    content_invented: bool
    feedback: str


class Selection(BaseModel):
    """The selector's answer. Candidates count from 1."""

    reason: str
    candidate: int


class RemoteEditor:
    """An `Editor` that calls `images.edit`.

    Args:
        client: Sends and stores the requests.
        settings: Provides `edit_model` and `quality`.
        prompts: The prompt family.
    """

    def __init__(self, client: OpenAIClient, settings: Settings, prompts: Prompts) -> None:
        self._client = client
        self._settings = settings
        self._prompts = prompts

    def normalise(self, case: Case) -> Case:
        image, identity = self._request_edit(case, "normalise", self._prompts.get_text("normalise"), use_mask=False)
        mask = warp_affine(case.mask * np.uint8(255), estimate_affine(case.image, image)) > 127
        return replace(case, identity=identity, image=image, mask=mask)

    def edit(self, case: Case, name: str, failure: Verdict | None) -> Candidate:
        prompt = self._prompts.get_text("edit")
        if failure:
            prompt += f"\n{self._prompts.get_text('retry')}\n{failure.feedback}"
        image, identity = self._request_edit(case, name, prompt, use_mask=True)
        matrix = estimate_affine(case.image, image, ignored=case.mask)
        return Candidate(name, identity, warp_affine(image, matrix, inverse=True))

    def _request_edit(self, case: Case, name: str, prompt: str, *, use_mask: bool) -> tuple[UInt8Array, str]:
        """Return the edited image at the case's size, and the reply's identity."""
        canvas = Canvas(*case.image.shape[1::-1])
        width, height = canvas.size
        quality = self._settings.quality
        parameters: dict[str, Any] = {"model": self._settings.edit_model, "prompt": prompt, "quality": quality}

        def send_request() -> Any:
            files: dict[str, Any] = {"image": ("image.png", _encode_png(canvas.embed_image(case.image)), "image/png")}
            if use_mask:
                files["mask"] = ("mask.png", _encode_png(_build_edit_mask(case.mask, canvas)), "image/png")
            return self._client.sdk.images.with_raw_response.edit(
                **parameters, **files, size=f"{width}x{height}", store=False
            )

        request = PaidRequest(
            request_type="edit",
            name=name,
            cache_key=parameters,
            max_cost=2 * self._client.prices.estimate_edit_cost(width * height, quality),
            max_reply_bytes=MAX_EDIT_REPLY_BYTES_PER_PIXEL * width * height,
            send=send_request,
        )
        reply, identity = self._client.fetch_json(case, request)
        try:
            encoded = np.frombuffer(base64.b64decode(reply["data"][0]["b64_json"]), np.uint8)
            image = cv2.cvtColor(cv2.imdecode(encoded, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)  # type: ignore[arg-type]
        except (LookupError, TypeError, ValueError, cv2.error):
            raise ExcludedError(f"{name}: malformed reply, which contains no image") from None
        return canvas.extract_image(np.asarray(image)), identity


class RemoteJudge:
    """A `Judge` that calls `responses.parse` with structured outputs.

    Args:
        client: Sends and stores the requests.
        settings: Provides `judge_model`.
        prompts: The prompt family.
    """

    def __init__(self, client: OpenAIClient, settings: Settings, prompts: Prompts) -> None:
        self.label = settings.judge_model
        self._client = client
        self._prompts = prompts

    def evaluate(self, case: Case, candidate: Candidate) -> Verdict:
        answer = self._request_answer(case, f"evaluate-{candidate.name}", "evaluate", [candidate], None, Evaluation)
        return Verdict(**answer.model_dump())

    def select(
        self, case: Case, candidates: Sequence[Candidate], details: Sequence[DetailChange] | None, *, fallback: bool
    ) -> tuple[int, str]:
        task = "fallback" if fallback else "select"
        answer = self._request_answer(case, task, task, candidates, details, Selection)
        if not 1 <= answer.candidate <= len(candidates):
            raise ExcludedError(f"{task}: malformed reply, which names candidate {answer.candidate}")
        return answer.candidate - 1, answer.reason

    def _request_answer(
        self,
        case: Case,
        name: str,
        task: str,
        candidates: Sequence[Candidate],
        details: Sequence[DetailChange] | None,
        schema: type[Answer],
    ) -> Answer:
        instructions = self._prompts.get_text(task)
        if details:
            instructions += self._prompts.get_text("figures")
        captioned_images = [("The input.", case.image), ("The mask; white is shadow.", case.mask * np.uint8(255))]
        for index, candidate in enumerate(candidates):
            captioned_images.append((_format_caption(index, details[index] if details else None), candidate.image))

        def send_request() -> Any:
            content: Any = [part for caption, image in captioned_images for part in _build_content(caption, image)]
            return self._client.sdk.responses.with_raw_response.parse(
                model=self.label,
                instructions=instructions,
                input=[{"role": "user", "content": content}],
                text_format=schema,
                max_output_tokens=MAX_JUDGE_OUTPUT_TOKENS,
                store=False,
                **_get_judge_options(self.label),
            )

        request = PaidRequest(
            request_type="judge",
            name=name,
            cache_key=(self.label, instructions, [candidate.identity for candidate in candidates]),
            max_cost=self._client.prices.estimate_judge_cost(2 * len(captioned_images), MAX_JUDGE_OUTPUT_TOKENS),
            max_reply_bytes=MAX_JUDGE_REPLY_BYTES,
            send=send_request,
        )
        reply, _ = self._client.fetch_json(case, request)
        try:
            if any(part["type"] == "refusal" for item in reply["output"] for part in item.get("content") or ()):
                raise ExcludedError(f"{name}: the judge's reply is a refusal")
            return schema.model_validate_json(Response.model_construct(**reply).output_text)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ExcludedError(f"{name}: malformed reply, which does not match the schema") from None


def _encode_png(pixels: Any) -> bytes:
    is_rgb = pixels.shape[2:] == (3,)
    return cv2.imencode(".png", pixels[..., ::-1] if is_rgb else pixels)[1].tobytes()


def _build_edit_mask(mask: BoolMask, canvas: Canvas) -> UInt8Array:
    """Return an RGBA image that is transparent where the service may edit: the shadow and its penumbra."""
    dilated_mask = dilate_mask(mask, 2 * round(compute_margin(mask)) + 1)
    is_editable = canvas.embed_image(dilated_mask * np.uint8(255)) > 127
    rgba = np.zeros((*is_editable.shape, 4), np.uint8)
    rgba[~is_editable, 3] = 255
    return rgba


def _format_caption(index: int, detail: DetailChange | None) -> str:
    caption = f"Candidate {index + 1}."
    if detail:
        caption += (
            f" Retinex-LoG discrepancy {detail.discrepancy:.4f}, lost {detail.lost:.4f}, added {detail.added:.4f}."
        )
    return caption


def _build_content(caption: str, image: UInt8Array) -> list[dict[str, str]]:
    size = fit_size(image.shape, MAX_JUDGE_IMAGE_LENGTH)
    encoded = base64.b64encode(_encode_png(cv2.resize(image, size, interpolation=cv2.INTER_AREA))).decode()
    return [
        {"type": "input_text", "text": caption},
        {"type": "input_image", "image_url": f"data:image/png;base64,{encoded}", "detail": "high"},
    ]


def _get_judge_options(model: str) -> dict[str, Any]:
    """Return the cost-saving parameters that `model` accepts. They are not part of a reply's cache key."""
    match = re.match(r"gpt-(\d+)(?:\.(\d+))?", model)
    version = (int(match[1]), int(match[2] or 0)) if match else (0, 0)
    options: dict[str, Any] = {}
    if version >= (5, 0):  # Reasoning counts towards `max_output_tokens`.
        options["reasoning"] = {"effort": "low"}
    if version >= (5, 6):  # Implicit cache writes cost extra, and no two requests have the same images.
        options["prompt_cache_options"] = {"mode": "explicit"}
    return options
