"""Settings as an identity leaves them unsaid. See ``features.support.settings``.

A checkpoint that was written before a setting existed takes that setting's value from here.
Each model adds its own settings' values in its own folder.
"""

from typing import Any

from wayword.features.support.settings import Baseline

_LOOP: dict[str, Any] = {
    "iterations": 80000,
    "batch_size": 64,
    "optimizer": "adam",
    "learning_rate": 0.0002,
    "schedule": "constant",
    "warmup": 0,
    "weight_decay": 0,
    "clip": 40,
    "average": 0,
    "seed": 0,
    "validate_every": 1000,
    "train_split": "train",
    "select_split": "val_seen",
    "precision": "auto",
}
SPEAKER = _LOOP | {
    "select_metric": "cider",
    "standardise": False,
    "facts": 3,
    "min_score": 0.5,
    "max_entities": None,
    "min_count": 5,
    "max_length": 80,
    "max_generated": 120,
    "reward": None,
}
POLICY: dict[str, Any] = _LOOP | {
    "iterations": 100000,
    "batch_size": 25,
    "learning_rate": 0.0001,
    "weight_decay": 0.0005,
    "clip": None,
    "select_metric": "sr",
    "hidden_size": 512,
    "projection_size": 256,
    "embedding_size": None,
    "learned_words": "missing",
    "angle_size": 128,
    "feature_scale": 1,
    "dropout": 0.5,
    "feature_dropout": 0,
    "word_dropout": 0,
    "mirror": False,
    "teacher": "shortest",
    "eta": 1 / 3,
    "average_over": "step",
    "max_steps": 20,
    "augmented": [],
    "augmented_iterations": 0,
    "train_repeats": 1,
    "min_count": 5,
    "max_length": 100,
}

BASELINE: Baseline = {
    "MetricWeights": {
        "cider": 1,
        "bleu": 1,
        "things": 1,
    },
    "RewardSettings": {
        "iterations": 1000,
        "batch_size": 32,
        "learning_rate": 0.0001,
        "validate_every": 250,
        "samples": 5,
        "temperature": 1,
        "likelihood": 1,
        "turns": 0,
        "weights": {"cider": 1, "bleu": 1, "things": 1},
    },
    "DecodingSettings": {
        "beams": 1,
        "length_penalty": 1,
        "samples": 0,
        "temperature": 1,
        "seed": 0,
        "references": 0,
        "weights": {"cider": 1, "bleu": 1, "things": 1},
        "turns": 0,
        "spice": 0,
        "follow": 0,
        "follower": "discriminative",
        "shortlist": 16,
    },
    "AugmentationSettings": {
        "count": 178000,
        "min_steps": 4,
        "max_steps": 7,
        "min_metres": 5,
        "seed": 0,
        "temperature": 0,
        "routes": None,
    },
}
