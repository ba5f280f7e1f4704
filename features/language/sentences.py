"""Vectors of sentences, from a pretrained encoder in the layout of sentence-transformers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from wayword.features.store.views import Halves
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import read_record

_BATCH = 256


def load_encoder(folder: Path, layers: int | None = None) -> tuple[Any, Any]:
    """Return a text encoder's tokeniser and its model, with every weight from the folder.

    With ``layers``, the model has only that many of its first layers.
    """
    from safetensors import SafetensorError
    from transformers import AutoConfig, AutoModel, AutoTokenizer
    from transformers.utils import logging

    # Its report would list the layers that are left out on purpose.
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder)
        config = AutoConfig.from_pretrained(folder)
        if config.is_encoder_decoder:
            raise WaywordError(f"{folder} has a decoder. Name an encoder, such as BERT or MiniLM.")
        if layers and layers > config.num_hidden_layers:
            raise WaywordError(f"{folder} has {config.num_hidden_layers} layers. Ask for no more.")
        config.num_hidden_layers = layers or config.num_hidden_layers
        model, report = AutoModel.from_pretrained(folder, config=config, output_loading_info=True)
    except (OSError, RuntimeError, SafetensorError, ValueError) as error:
        raise WaywordError(
            f"{folder} does not load as a sentence encoder ({str(error)[:200]}). Download it again."
        ) from None
    finally:
        logging.set_verbosity(verbosity)
    # transformers would give these random values. The pooler is never run.
    model.pooler = None
    if lost := sorted(key for key in report["missing_keys"] if not key.startswith("pooler")):
        raise WaywordError(f"{folder} lacks the weights {listing(lost, 3)}. Download it again.")
    return tokenizer, model


class SentenceEncoder:
    """Gives the mean of a transformer's last states over a sentence's tokens, at unit length."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        pooling = read_record(folder / "1_Pooling/config.json") or {}
        if not pooling.get("pooling_mode_mean_tokens", True):
            raise WaywordError(f"{folder} was not trained for mean pooling. Use one that was.")
        self._tokenizer, model = load_encoder(folder)
        self._model, self._device = model.float().to(device).eval(), device
        # Captions repeat a great deal, within a scan and between scans.
        self._known: dict[str, Halves] = {}

    @torch.inference_mode()
    def __call__(self, sentences: Sequence[str]) -> Halves:
        """Return (sentences, width)."""
        new = [text for text in dict.fromkeys(sentences) if text not in self._known]
        by_length: dict[int, dict[str, list[int]]] = {}
        for text, ids in zip(
            new, self._tokenizer(new, truncation=True)["input_ids"] if new else (), strict=True
        ):
            by_length.setdefault(len(ids), {})[text] = ids
        # Batches of one length need no padding.
        for group in by_length.values():
            batches = torch.tensor(list(group.values()), device=self._device).split(_BATCH)
            means = torch.cat([self._model(ids).last_hidden_state.mean(dim=1) for ids in batches])
            vectors = torch.nn.functional.normalize(means, dim=1).half().cpu().numpy()
            self._known.update(zip(group, vectors, strict=True))
        return np.stack([self._known[text] for text in sentences])
