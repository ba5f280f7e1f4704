"""A language model of transformers that answers batches of chats, with no server."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicLayer

from wayword.features.support.devices import choose_hardware
from wayword.features.support.errors import WaywordError
from wayword.features.vision.hub_models import load_whole, loading
from wayword.training.agent.chat import Chat
from wayword.training.agent.client import Reply
from wayword.training.agent.settings import AgentSettings
from wayword.training.agent.tuning_record import weights_folder

Tokens = list[int]


def _only_options(options: list[list[Tokens]], start: int, ids: Tensor, scores: Tensor) -> Tensor:
    """Leave each row that has options only the tokens that go on with one of them."""
    for row, (own, said) in enumerate(zip(options, ids[:, start:].tolist(), strict=True)):
        if allowed := [o[len(said)] for o in own if o[: len(said)] == said and o != said]:
            kept = scores[row, allowed]
            scores[row] = -torch.inf
            scores[row, allowed] = kept
    return scores


class ChatModel:
    """Call it with chats, and it returns a reply for each.

    Where a template names its moves, the reply is one of those names. While all the chats only
    grow, the model reads only what is new in them.

    Args:
        temperature: 0 takes the likeliest tokens. None leaves the sampling to the model's settings.
        max_tokens: The most of one reply. None is as many as its context holds.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        temperature: float | None = 0,
        max_tokens: int | None = 1024,
    ) -> None:
        if not tokenizer.chat_template:
            raise WaywordError(f"{model.name_or_path} has no chat template. Use a model for chat.")
        self._model, self._tokenizer, self._max_tokens = model, tokenizer, max_tokens
        ends = model.generation_config.eos_token_id or []
        self._ends = [tokenizer.eos_token_id, *([ends] if isinstance(ends, int) else ends)]
        self._sampling: dict[str, Any] = {}
        if temperature is not None:
            self._sampling = {"do_sample": temperature > 0, "repetition_penalty": 1.0}
        if temperature:
            self._sampling |= {"temperature": temperature, "top_k": 0, "top_p": 1.0}
        self._read: tuple[list[Tokens], Any, Any] = [], None, None
        """The last call's prompts, their padded rows with -1 as padding, and their cache."""

    def _prompt(self, chat: Chat) -> Tokens:
        if not all(isinstance(message["content"], str) for message in chat.messages):
            raise WaywordError("A template that attaches pictures needs a server or a function.")
        found = self._tokenizer.apply_chat_template(chat.messages, add_generation_prompt=True)
        return list(found["input_ids"])

    def _batch(self, prompts: list[Tokens]) -> tuple[Tensor, Any]:
        """Return padded rows, and the cache of their first columns if each extends an old row."""
        old, rows, cache = self._read
        found = [
            next((n for n, o in enumerate(old) if len(o) < len(p) and p[: len(o)] == o), None)
            for p in prompts
        ]
        continued = [n for n in found if n is not None]
        if len(continued) < len(prompts):
            rows, cache = torch.empty((len(prompts), 0), dtype=torch.long), None
        else:
            cache.crop(rows.shape[1] - cache.get_seq_length())
            cache.batch_select_indices(torch.tensor(continued, device=self._model.device))
            prompts = [p[len(old[n]) :] for p, n in zip(prompts, continued, strict=True)]
            rows = rows[continued]
        width = max(map(len, prompts))
        new = torch.tensor([[-1] * (width - len(prompt)) + prompt for prompt in prompts])
        return torch.cat([rows, new], dim=1), cache

    def answer(self, chats: Sequence[Chat]) -> list[Reply]:
        """Return the replies with their counts of tokens."""
        tokenizer, prompts = self._tokenizer, list(map(self._prompt, chats))
        context = getattr(self._model.config.get_text_config(), "max_position_embeddings", 1 << 15)
        if (room := context - max(map(len, prompts))) < 1:
            raise WaywordError(f"A prompt passes the model's {context:,} tokens. Lower max_steps.")
        encode = partial(tokenizer.encode, add_special_tokens=False)
        options = [
            [[*encode(option), self._ends[0]] for option in chat.options if chat.terse]
            for chat in chats
        ]
        rows, cache = self._batch(prompts)
        self._read, given = ([], None, None), rows.to(self._model.device)
        output = self._model.generate(
            input_ids=given.masked_fill(given < 0, self._ends[0]),
            attention_mask=(given >= 0).long(),
            cache=cache,
            use_cache=True,
            max_new_tokens=min(self._max_tokens or room, room),
            logits_processor=[partial(_only_options, options, rows.shape[1])],
            eos_token_id=self._ends,
            pad_token_id=self._ends[0],
            return_dict_in_generate=True,
            **self._sampling,
        )
        cache = output.cache
        # A sliding window, or a recurrent state, would count the padding between two turns.
        if {type(layer) for layer in getattr(cache, "layers", ())} == {DynamicLayer}:
            self._read = prompts, rows, cache
        replies = []
        for prompt, said in zip(
            prompts, output.sequences[:, rows.shape[1] :].tolist(), strict=True
        ):
            end = next((n for n, token in enumerate(said) if token in self._ends), len(said))
            text = tokenizer.decode(said[:end], skip_special_tokens=True)
            replies.append(Reply(text, end == len(said), len(prompt), min(end + 1, len(said))))
        return replies

    def __call__(self, chats: Sequence[Chat]) -> list[str]:
        return [reply.text for reply in self.answer(chats)]


def load_chat_model(settings: AgentSettings) -> ChatModel:
    """Load ``agent.weights``, in bf16 where that is native, and seed its sampling."""
    folder, hardware = weights_folder(str(settings.weights)), choose_hardware(settings.device)
    with loading(folder, "a language model"):
        model = load_whole(AutoModelForCausalLM, folder, hardware.dtype).to(hardware.device)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if settings.seed is not None:
        torch.manual_seed(settings.seed)
    return ChatModel(model, tokenizer, settings.temperature, settings.limits[0])
