"""Train a tuned language model further on its own walks, with TRL's GRPOTrainer.

    python examples/reward_agent.py --model tuned --work work --output_dir rewarded

It takes all of GRPOConfig's options. The model's template must be one that grows, such as short.
TRL's environment_factory would have the model call tools, which is another prompt than the one that
is evaluated. So the episodes are played by a rollout_func.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer, TrlParser
from trl.chat_template_utils import get_training_chat_template
from trl.models import unwrap_model_for_generation

import wayword

ON_GPU = torch.cuda.is_available()
DEFAULTS = {
    "learning_rate": 1e-5,
    "use_cpu": not ON_GPU,
    "bf16": torch.cuda.is_bf16_supported() if ON_GPU else torch.cpu._is_avx512_bf16_supported(),
    "save_steps": 100,
    "save_total_limit": 1,
}


@dataclass
class Task:
    model: str
    work: str = "work"
    recipe: str | None = None  # if the work folder holds several builds


def success(metrics, **_):
    return [own["sr"] for own in metrics]


def fidelity(metrics, **_):
    return [own["ndtw"] for own in metrics]


def play(episodes, trainer):
    """Walk some episodes, and return their tokens, with a mask that is 1 on the model's own."""
    tokenizer = trainer.processing_class
    with unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator) as model:
        answer = wayword.ChatModel(model, tokenizer, trainer.args.temperature)
        while waiting := [episode for episode in episodes if not episode.done]:
            for episode, reply in zip(waiting, answer(waiting), strict=True):
                before = episode.messages
                episode.step(reply)
                if episode.messages[: len(before)] != before:
                    raise SystemExit("The model's template must be one that grows.")
    found = tokenizer.apply_chat_template(
        [episode.messages for episode in episodes],
        chat_template=get_training_chat_template(tokenizer),
        return_assistant_tokens_mask=True,
    )
    masks = found["assistant_masks"]
    rows = [(ids, mask, mask.index(1)) for ids, mask in zip(found["input_ids"], masks, strict=True)]
    return {
        "prompt_ids": [ids[:first] for ids, _, first in rows],
        "completion_ids": [ids[first:] for ids, _, first in rows],
        "env_mask": [mask[first:] for _, mask, first in rows],
        "logprobs": None,  # which TRL needs only when another engine samples
        "metrics": [episode.metrics for episode in episodes],
    }


def main():
    parser = TrlParser((Task, GRPOConfig))
    parser.set_defaults(**DEFAULTS)
    task, config = parser.parse_args_into_dataclasses()
    # A tuned model's folder stands for the template that it records.
    chats = wayword.open_store(task.work, task.recipe).chats("train", template=task.model)
    trainer = GRPOTrainer(
        task.model,
        [success, fidelity],
        config,
        train_dataset=Dataset.from_dict({"prompt": chats.ids}),
        # TRL gives each id once for each of its generations.
        rollout_func=lambda ids, trainer: play([chats.episode(i) for i in ids], trainer),
    )
    out = Path(config.output_dir)
    shutil.copy(Path(task.model, "wayword_agent.json"), out)
    trainer.train(resume_from_checkpoint=any(out.glob("checkpoint-*")))
    trainer.save_model()


if __name__ == "__main__":
    main()
