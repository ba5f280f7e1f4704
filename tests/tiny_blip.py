"""A captioning model for tests."""

import torch

WORDS = ["door", "stairs", "sofa", "rug", "bed", "lamp"]
SMALL = {"num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 16}
SMALL |= {"intermediate_size": 16, "initializer_range": 1.0}


def write_tiny_blip(folder):
    """A tiny BLIP with random weights, which writes only ``WORDS``."""
    import transformers as t

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "picture", "of", *WORDS]
    ids = {"vocab_size": len(tokens), "bos_token_id": 2, "sep_token_id": 3, "eos_token_id": 3}
    config = t.BlipConfig(
        text_config=SMALL | ids, vision_config=SMALL | {"image_size": 16, "patch_size": 8}
    )
    torch.manual_seed(0)
    model = t.BlipForConditionalGeneration(config)
    model.text_decoder.cls.predictions.bias.data[:8] = -1000
    model.save_pretrained(folder)
    tokenizer = t.BertTokenizer({token: i for i, token in enumerate(tokens)})
    images = t.BlipImageProcessor(size={"height": 16, "width": 16})
    t.BlipProcessor(images, tokenizer).save_pretrained(folder)
    return folder
