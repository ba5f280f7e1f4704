"""Tune a language model on the teacher's chats, with TRL's SFTTrainer.

    wayword export-chats r2r-agent --set agent.template=short --out chats.jsonl
    python examples/tune_agent.py --chats chats.jsonl --output_dir tuned

It takes all of SFTConfig's options. The same command resumes from its last checkpoint.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM
from trl import SFTConfig, SFTTrainer, TrlParser

ON_GPU = torch.cuda.is_available()
DEFAULTS = {
    "assistant_only_loss": True,
    "max_length": None,
    "num_train_epochs": 1,
    "per_device_train_batch_size": 8 if ON_GPU else 2,
    "gradient_accumulation_steps": 1 if ON_GPU else 4,
    "train_sampling_strategy": "group_by_length",
    "pad_to_multiple_of": 16,  # so that there are few shapes to prepare kernels for
    "learning_rate": 3e-4,
    "warmup_steps": 0.03,
    "activation_checkpointing": False,
    "use_cpu": not ON_GPU,
    "bf16": torch.cuda.is_bf16_supported() if ON_GPU else torch.cpu._is_avx512_bf16_supported(),
    "save_steps": 100,
    "save_total_limit": 1,
}


@dataclass
class Task:
    chats: str
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    frozen_layers: int = 0  # the lowest ones, and with them the embeddings, which saves time


class CpuTrainer(SFTTrainer):
    """Off a GPU, TRL computes the logits of all tokens, and only the replies' are needed."""

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs.pop("labels")[:, 1:]
        kept = (labels >= 0).any(dim=0).nonzero()[:, 0]
        logits = model(**inputs, use_cache=False, logits_to_keep=kept).logits.flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(logits, labels[:, kept].flatten(), reduction="sum")
        return loss / num_items_in_batch


def learned_part(line):
    """TRL ignores a message's weight, so all up to the last wrong move becomes a prompt."""
    chat = json.loads(line)["messages"]
    wrong = [n for n, message in enumerate(chat) if message.pop("weight", 1) == 0]
    first = wrong[-1] + 2 if wrong else [m["role"] for m in chat].index("assistant")
    return {"prompt": chat[:first], "completion": chat[first:]}


def main():
    parser = TrlParser((Task, SFTConfig))
    parser.set_defaults(**DEFAULTS)
    task, config = parser.parse_args_into_dataclasses()
    chats, out = Path(task.chats), Path(config.output_dir)
    model = AutoModelForCausalLM.from_pretrained(task.model, dtype=torch.float32)
    if task.frozen_layers:
        model.get_input_embeddings().requires_grad_(False)
        model.base_model.layers[: task.frozen_layers].requires_grad_(False)
    rows = Dataset.from_list([learned_part(line) for line in chats.read_text().splitlines()])
    trainer = (CpuTrainer if config.use_cpu else SFTTrainer)(model, config, train_dataset=rows)
    # With this record, Wayword evaluates the model under the prompt that it was tuned on.
    shutil.copy(chats.with_suffix(".agent.json"), out / "wayword_agent.json")
    trainer.train(resume_from_checkpoint=any(out.glob("checkpoint-*")))
    trainer.save_model()


if __name__ == "__main__":
    main()
