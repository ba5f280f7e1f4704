"""Captions of views, from any Hugging Face image-to-text model."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from wayword.features.vision.hub_models import load_whole, loading

_QUESTION = "Describe this picture in one short sentence."


class Captioner:
    """Decodes without sampling, so a view always gets one caption.

    A model with a chat template is asked ``prompt``. Any other, such as BLIP, goes on from it.
    """

    def __init__(
        self, folder: Path, prompt: str | None, max_tokens: int, device: torch.device
    ) -> None:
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
        self._prompt, self._max_tokens = prompt, max_tokens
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
        tokens = self._model.generate(
            **inputs, do_sample=False, min_new_tokens=2, max_new_tokens=self._max_tokens
        )
        if self._chats and not self._model.config.is_encoder_decoder:
            tokens = tokens[:, inputs["input_ids"].shape[1] :]
        texts = self._tokenizer.batch_decode(tokens, skip_special_tokens=True)
        return [" ".join(text.split()) for text in texts]
