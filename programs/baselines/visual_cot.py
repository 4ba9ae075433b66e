"""Visual CoT: locate the useful area, crop it, and answer from both views."""

import re

import dspy
from PIL import Image

from backends.imaging.images import png_url
from backends.prompting.message_images import groups_in, named
from backends.roles import MLLM
from backends.steps import annotate
from programs.method import Method
from programs.query import Query
from programs.stage import Stage
from signatures.baselines.visual_cot import BOX_LEADS, AnswerFromCrop, LocateRegion

_SMALLEST_HALF_SIDE = 112


class VisualCoT(Method):
    """`join_images` puts the two views side by side, for a model that takes one image."""

    def __init__(self, join_images: bool = False) -> None:
        super().__init__()
        self.join_images = join_images
        self.locate = Stage("visual_cot_locate", LocateRegion, MLLM, leads=BOX_LEADS, sees_options=False)
        self.answer = Stage("visual_cot_answer", AnswerFromCrop, MLLM)

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        whole = image.to_pil()
        # One box needs one canvas, so several images are located on their sheet.
        canvas = dspy.Image(png_url(whole)) if sum(map(len, groups_in(image))) > 1 else image
        box = self.locate(image=canvas, question=named(question) if canvas is not image else question).box
        region = crop_region(box, *whole.size)
        annotate(f"Cropped to pixels {region}." if region else "The box is unusable, so the whole image is the crop.")
        crop = whole.crop(region) if region else whole
        views = {"image": image, "crop": dspy.Image(png_url(crop)) if region else canvas}
        if self.join_images:
            joined = Image.new("RGB", (whole.width + crop.width, whole.height))
            joined.paste(whole)
            joined.paste(crop, (whole.width, 0))
            views = {"image": dspy.Image(png_url(joined))}
        return dspy.Prediction(answer=self.answer(question=question, box=box, **views).answer, rationale=box)


def crop_region(reply: str, width: int, height: int) -> tuple[int, int, int, int] | None:
    """The pixels to crop for the first four numbers in `reply`, or None if they make no box on the image.

    The numbers refer to the image centred on a square canvas.
    """
    box = [float(number) for number in re.findall(r"(?<![A-Za-z\d])-?(?:\d{1,9}(?:\.\d+)?|\.\d+)", reply)[:4]]
    if len(box) < 4 or min(box) < 0:
        return None
    side = max(width, height)
    scale = side if sum(box) < 5 else 1
    padding = [(side - width) // 2, (side - height) // 2] * 2
    left, top, right, bottom = (max(value * scale - pad, 0) for value, pad in zip(box, padding, strict=True))
    if right <= left or bottom <= top or left >= width or top >= height:
        return None
    half = int(max((right - left) // 2, (bottom - top) // 2, _SMALLEST_HALF_SIDE))
    x = max(min(int((left + right) // 2) - half, width - 2 * half), 0)
    y = max(min(int((top + bottom) // 2) - half, height - 2 * half), 0)
    return x, y, min(x + 2 * half, width), min(y + 2 * half, height)
