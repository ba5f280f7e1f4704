"""Captions of views, from any Hugging Face image-to-text model."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wayword.features.support.errors import WaywordError
from wayword.features.vision.hub_models import load_whole, loading

_QUESTION = "Describe this picture in one short sentence."


class Decoding(NamedTuple):
    """How captions are written. None leaves a choice to the kind of model."""

    prompt: str | None = None
    beams: int | None = None
    min_tokens: int | None = None
    max_tokens: int | None = None


_GREEDY = "", 1, 2, 30
_BLIP = "a picture of", 3, 6, 26
"""BLIP's own defaults, less its start token and prompt. LangNav's captions have these lengths."""


class Captioner:
    """Decodes without sampling, so a view always gets one caption.

    A model with a chat template is asked ``prompt``. Any other, such as BLIP, goes on from it.
    The prompt is no part of the caption.
    """

    def __init__(self, folder: Path, decoding: Decoding, device: torch.device) -> None:
        from transformers import (
            AutoImageProcessor,
            AutoModelForImageTextToText,
            AutoProcessor,
            AutoTokenizer,
        )

        with loading(folder, "an image-to-text model"):
            self._model = load_whole(AutoModelForImageTextToText, folder).to(device).eval()
            self._processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
            self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            # A pair of an encoder and a decoder, such as ViT and GPT-2, has no joint processor.
            if not hasattr(self._processor, "image_processor"):
                self._processor = AutoImageProcessor.from_pretrained(
                    folder, trust_remote_code=False
                )
        images = getattr(self._processor, "image_processor", self._processor)
        # Tiles serve to read a page's small print, and would cost a view ten times the work.
        if getattr(images, "do_image_splitting", False):
            images.do_image_splitting = False
        prompt, beams, least, most = _BLIP if self._model.config.model_type == "blip" else _GREEDY
        self._prompt = prompt = prompt if decoding.prompt is None else decoding.prompt
        if prompt and images is self._processor:
            raise WaywordError(f"The model in {folder} takes no prompt. Leave out captions.prompt.")
        least = decoding.min_tokens or min(least, decoding.max_tokens or most)
        self._search = {
            "num_beams": decoding.beams or beams,
            "min_new_tokens": least,
            "max_new_tokens": decoding.max_tokens or max(least, most),
        }
        self._chats = bool(getattr(self._processor, "chat_template", None))
        if self._chats:
            content = [{"type": "image"}, {"type": "text", "text": prompt or _QUESTION}]
            self._prompt = self._processor.apply_chat_template(
                [{"role": "user", "content": content}], add_generation_prompt=True
            )

    def _inputs(self, views: Tensor) -> Any:
        images: list[Any] = list(views.cpu())
        if self._chats:
            images = [[image] for image in images]
        text = {"text": [self._prompt] * len(images)} if self._prompt else {}
        return self._processor(images=images, return_tensors="pt", **text).to(self._model.device)

    @torch.inference_mode()
    def __call__(self, views: Tensor) -> list[str]:
        """Caption 8-bit RGB views (n, 3, height, width)."""
        inputs = self._inputs(views)
        tokens = self._model.generate(**inputs, do_sample=False, **self._search)
        if self._chats and not self._model.config.is_encoder_decoder:
            tokens = tokens[:, inputs["input_ids"].shape[1] :]
        texts = self._tokenizer.batch_decode(tokens, skip_special_tokens=True)
        if self._prompt and not self._chats:
            # As the tokeniser spells it, which may be in lower case.
            said = self._tokenizer.decode(
                self._tokenizer.encode(self._prompt), skip_special_tokens=True
            )
            texts = [text.strip().removeprefix(said.strip()) for text in texts]
        return [" ".join(text.split()) for text in texts]
