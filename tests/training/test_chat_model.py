"""A language model that answers batches of chats, against one that reads each chat afresh."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from wayword import ChatModel, FeatureStore, WaywordError


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


def tiny(tokenizer, kind="llama", **more):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.5}
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), **sizes, **more)
    return AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.slow
@pytest.mark.parametrize("window", [None, 24])
def test_batches_and_the_cache_change_no_reply(generated, tokenizer, window):
    model = tiny(tokenizer, "mistral", sliding_window=window)
    read = []
    model.model.embed_tokens.register_forward_hook(lambda _, ids, __: read.append(ids[0].shape[1]))
    every = FeatureStore(generated).chats("val_seen", "short", max_steps=4)
    chats, together, steps = (
        list(map(every.episode, every.ids[:15:3])),
        ChatModel(model, tokenizer),
        0,
    )
    while waiting := [chat for chat in chats if not chat.done]:
        read.clear()
        replies = together.answer(waiting)
        if steps and not window:
            assert max(read) < max(reply.prompt_tokens for reply in replies)
        assert replies == [ChatModel(model, tokenizer).answer([chat])[0] for chat in waiting]
        for chat, reply in zip(waiting, replies, strict=True):
            assert reply.text in chat.options
            # One chat ends at each step, and the others grow by the model's reply if it is a move.
            move = reply.text if reply.text != "stop" else chat.options[1]
            chat.step("stop" if chat is waiting[0] else move)
        steps += 1
    assert steps == 4


def test_a_free_reply_may_be_cut_and_a_long_prompt_is_refused(generated, tokenizer):
    chat = (chats := FeatureStore(generated).chats("val_seen")).episode(chats.ids[0])
    (reply,) = ChatModel(tiny(tokenizer), tokenizer, max_tokens=3).answer([chat])
    assert reply.cut and reply.reply_tokens == 3
    with pytest.raises(WaywordError, match="64 tokens"):
        ChatModel(tiny(tokenizer, max_position_embeddings=64), tokenizer)([chat])
