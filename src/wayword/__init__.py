"""Wayword: data, models and metrics for vision-and-language navigation.

Each public name is imported when it is first used, so importing this package loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wayword.features.support.errors import WaywordError

if TYPE_CHECKING:
    from wayword.features.datasets.interface import DatasetLayout, Entry
    from wayword.features.episodes import Episode
    from wayword.features.navgraph import NavGraph
    from wayword.features.perturbations.interface import GraphPerturbation, TextPerturbation, ViewPerturbation
    from wayword.features.simulator import use_simulator
    from wayword.pipelines.stages.interface import Stage
    from wayword.training.agent.chat import Chat, Chats
    from wayword.training.agent.chat_model import ChatModel
    from wayword.training.data.verbaliser import route_text
    from wayword.training.engine.losses import Mean
    from wayword.training.layers.pretrained import Frozen, TextEncoder
    from wayword.training.layers.settings import TextEncoderSettings
    from wayword.training.policy.interface import BasePolicy, Policy
    from wayword.training.policy.observation import Decision, Observation
    from wayword.training.policy.rollout import Choice, rollout
    from wayword.training.policy.settings import BasePolicySettings, PolicySettings
    from wayword.training.policy.split_environment import AgentObservation, NavigationEnvironment
    from wayword.training.speaker.interface import Speaker
    from wayword.training.speaker.routes import RouteBatch, RouteDataset, RouteItem, RouteItems
    from wayword.training.speaker.settings import KnowledgeSettings, SpeakerSettings, Tokenizer
    from wayword.training.speaker.texts import TextBatch
    from wayword.workflows.api import FeatureStore, evaluate, load, open_data, open_store
    from wayword.workflows.figures.route_plot import plot_routes

_HOMES = {
    "features.datasets.interface": ("DatasetLayout", "Entry"),
    "features.episodes": ("Episode",),
    "features.navgraph": ("NavGraph",),
    "features.perturbations.interface": ("GraphPerturbation", "TextPerturbation", "ViewPerturbation"),
    "features.simulator": ("use_simulator",),
    "pipelines.stages.interface": ("Stage",),
    "training.agent.chat": ("Chat", "Chats"),
    "training.agent.chat_model": ("ChatModel",),
    "training.engine.losses": ("Mean",),
    "training.layers.pretrained": ("Frozen", "TextEncoder"),
    "training.layers.settings": ("TextEncoderSettings",),
    "training.policy.interface": ("BasePolicy", "Policy"),
    "training.policy.observation": ("Decision", "Observation"),
    "training.policy.rollout": ("Choice", "rollout"),
    "training.policy.settings": ("BasePolicySettings", "PolicySettings"),
    "training.speaker.interface": ("Speaker",),
    "training.data.verbaliser": ("route_text",),
    "training.speaker.routes": ("RouteBatch", "RouteDataset", "RouteItem", "RouteItems"),
    "training.speaker.settings": ("KnowledgeSettings", "SpeakerSettings", "Tokenizer"),
    "training.speaker.texts": ("TextBatch",),
    "training.policy.split_environment": ("AgentObservation", "NavigationEnvironment"),
    "workflows.api": ("FeatureStore", "evaluate", "load", "open_data", "open_store"),
    "workflows.figures.route_plot": ("plot_routes",),
}

__all__ = [
    "AgentObservation",
    "BasePolicy",
    "BasePolicySettings",
    "Chat",
    "ChatModel",
    "Chats",
    "Choice",
    "DatasetLayout",
    "Decision",
    "Entry",
    "Episode",
    "FeatureStore",
    "Frozen",
    "GraphPerturbation",
    "KnowledgeSettings",
    "Mean",
    "NavGraph",
    "NavigationEnvironment",
    "Observation",
    "Policy",
    "PolicySettings",
    "RouteBatch",
    "RouteDataset",
    "RouteItem",
    "RouteItems",
    "Speaker",
    "SpeakerSettings",
    "Stage",
    "TextBatch",
    "TextEncoder",
    "TextEncoderSettings",
    "TextPerturbation",
    "Tokenizer",
    "ViewPerturbation",
    "WaywordError",
    "evaluate",
    "load",
    "open_data",
    "open_store",
    "plot_routes",
    "rollout",
    "route_text",
    "use_simulator",
]


def __dir__() -> list[str]:
    return list(__all__)


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"wayword.{module}"), name)
    raise AttributeError(f"module 'wayword' has no attribute {name!r}")
