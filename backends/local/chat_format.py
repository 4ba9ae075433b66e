"""A model's chat template, tokenizer and image processor. They need no weights."""

import io
import re
from collections.abc import Sequence
from datetime import date

import transformers
from PIL import Image

from backends.calls import Call, Picture, Turn
from backends.errors import CallFailed, UserError
from backends.local.loading import load_processor
from backends.local.settings import LocalSettings
from backends.local.thinking import CLOSING, TAGS
from backends.local.weights import model_folder

_CLOCK = re.compile(r"""strftime_now\((["'])(.*?)\1\)""")
_TODAY = date(2026, 1, 1)
"""Some templates, such as SmolLM3's, state the date. The true one would change the replies from day to day."""


class ChatFormat:
    def __init__(self, settings: LocalSettings) -> None:
        transformers.utils.logging.disable_progress_bar()
        folder = model_folder(settings.name, settings.revision, weights=False, code=settings.trust_remote_code)
        common = settings.loader_arguments()
        self.config = transformers.AutoConfig.from_pretrained(folder, **common)
        self.sees = hasattr(self.config, "vision_config")
        self._padded_to = settings.padded_to()
        uncropped = {"do_center_crop": False, "size": self._padded_to} if self._padded_to else {}
        self.processor = load_processor(folder, self.sees, common | settings.processor | uncropped)
        self.tokenizer = self.processor.tokenizer if self.sees else self.processor
        self.processor.chat_template = settings.chat_template or self.processor.chat_template
        if not self.processor.chat_template:
            raise UserError("it has no chat template. Choose an instruction-tuned (chat) model, or set chat_template")
        added = self.tokenizer.added_tokens_decoder
        tags = {id_: token.content for id_, token in added.items() if token.content in TAGS}
        self.thinking_openers = {id_: CLOSING[tag] for id_, tag in tags.items() if tag in CLOSING}
        """The tokens that open thinking, each with the text that ends it."""
        self.thinking_tokens = [id_ for id_, tag in tags.items() if tag in CLOSING or tag in CLOSING.values()]
        self._unshown = {id_ for id_, token in added.items() if token.special and id_ not in tags}
        markers = {added[id_].content for id_ in (*self._unshown, *self.thinking_tokens)}
        markers |= {str(getattr(self.processor, name, "")) for name in ("image_token", "video_token")}
        self._markers = re.compile("|".join(re.escape(marker) for marker in markers if len(marker) > 1) or "$^")
        switches = "enable_thinking" in str(self.processor.chat_template)
        self._variables = {"enable_thinking": settings.thinking} if switches else {}
        if isinstance(template := self.processor.chat_template, str):
            self.processor.chat_template = _CLOCK.sub(lambda call: repr(_TODAY.strftime(call[2])), template)

    def defuse(self, text: str) -> str:
        """A zero-width space keeps "<image>" or "<|im_end|>" in a question from acting as a control token."""
        return self._markers.sub(lambda marker: f"{marker[0][0]}\u200b{marker[0][1:]}", text)

    def text_of(self, tokens: list[int]) -> str:
        """Without special tokens, apart from those that set thinking or an answer apart."""
        return str(self.tokenizer.decode([token for token in tokens if token not in self._unshown]))

    def render(self, call: Call) -> str:
        """The prompt as text, with one placeholder for each image."""
        if call.pictures and not self.sees:
            raise CallFailed("error", "a text model was given an image. Choose a vision model for `model`")
        return self._rendered(call.turns)

    def reply_prefix(self) -> str:
        """The space or line break that the template puts before a reply, but leaves out of its generation prompt."""
        asked = Turn("user", "?")
        prompt, answered = self._rendered([asked]), self._rendered([asked, Turn("assistant", "X")])
        found = re.match(rf"{re.escape(prompt)}(\s+)X", answered)
        return found[1] if found else ""

    def _rendered(self, turns: Sequence[Turn]) -> str:
        messages = []
        for turn in turns:
            parts = [
                {"type": "text", "text": self.defuse(part)} if isinstance(part, str) else {"type": "image"}
                for part in turn.parts
            ]
            messages.append({"role": turn.role, "content": parts if self.sees else self.defuse(turn.text)})
        template = self.processor.apply_chat_template
        return str(template(messages, add_generation_prompt=True, tokenize=False, **self._variables))

    def image_of(self, picture: Picture) -> Image.Image:
        """Where the processor would crop, with borders of its mean colour, as LLaVA was trained."""
        image = Image.open(io.BytesIO(picture.to_bytes())).convert("RGB")
        if not self._padded_to:
            return image
        width, height = self._padded_to["width"], self._padded_to["height"]
        scale = max(image.width / width, image.height / height)
        colour = tuple(int(255 * mean) for mean in self.processor.image_processor.image_mean)
        canvas = Image.new("RGB", (round(width * scale), round(height * scale)), colour)
        canvas.paste(image, ((canvas.width - image.width) // 2, (canvas.height - image.height) // 2))
        return canvas

    def adds_special_tokens(self, prompt: str) -> bool:
        """Vision templates such as LLaVA's leave the start token to the tokenizer."""
        start = self.tokenizer.bos_token
        return self.sees and not (start and prompt.startswith(start))
