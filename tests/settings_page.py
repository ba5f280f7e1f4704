"""Write docs/settings.md from the settings' own docstrings: ``python tests/settings_page.py``."""

import ast
import inspect
import json
from itertools import pairwise
from pathlib import Path

from wayword.features.holdout import HoldoutSettings
from wayword.features.support.settings import Settings
from wayword.pipelines import settings as store
from wayword.training.agent.settings import AgentSettings
from wayword.training.checker.settings import CheckerSettings, CorruptionSettings
from wayword.training.engine.settings import LoopSettings
from wayword.training.layers.settings import TextEncoderSettings, WithTextEncoder
from wayword.training.policy.generative.settings import GenerativeSettings
from wayword.training.policy.map.settings import MapSettings
from wayword.training.policy.settings import (
    BasePolicySettings,
    CombinedSettings,
    PolicyRewardSettings,
    PolicySettings,
)
from wayword.training.policy.street.settings import StreetSettings
from wayword.training.speaker.copying.settings import CopyingSettings
from wayword.training.speaker.kefa.settings import KefaSettings
from wayword.training.speaker.settings import (
    AlignedSettings,
    AugmentationSettings,
    DecodingSettings,
    KnowledgeSettings,
    MetricWeights,
    RewardSettings,
    SpeakerSettings,
)
from wayword.training.speaker.transformer.settings import TransformerSettings
from wayword.workflows.recipe import EvaluationSettings
from wayword.workflows.run.settings import AblationSettings, GuardSettings

PAGE = Path(__file__).parents[1] / "docs/settings.md"
INTRODUCTION = """\
# Settings

These are the keys of a [recipe](recipes.md), by section. `--set section.key=value` changes one, and
the value `null` means none. Paths start at the data folder. `[episodes]` names a file for each
split. At the top level, `note` is printed with the scores, and `languages` chooses among RxR's
`en`, `hi` and `te`. `[speaker]` and `[transformer]` also take the keys of every model, of every
speaker, and of knowledge and alignment, and either may have a `reward`. The policies' sections also
take those of every model and every policy."""
SECTIONS = {
    "`[graphs]`": store.GraphSettings,
    "`[building]`": store.BuildingSettings,
    "`[urbanwalk]`": store.UrbanWalkSettings,
    "`[templates]`": store.TemplateSettings,
    "`[texts.SPLIT]`": store.TextSettings,
    "`[derived.SPLIT]`": store.DerivedSettings,
    "`[holdout]`": HoldoutSettings,
    "`[images]`": store.ImageSettings,
    "`[captions]`": store.CaptionSettings,
    "`[extraction]`": store.ExtractionSettings,
    "`[views]`": store.ViewSettings,
    "`[detections]`": store.DetectionSettings,
    "`[objects]`": store.ObjectSettings,
    "`[knowledge]`": store.ConceptNetSettings,
    "`[words]`": store.WordSettings,
    "`[subinstructions]`": store.SubinstructionSettings,
    "Every model": LoopSettings,
    "Every speaker": SpeakerSettings,
    "Knowledge": KnowledgeSettings,
    "Alignment": AlignedSettings,
    "`[speaker]`": KefaSettings,
    "`[transformer]`": TransformerSettings,
    "`[copying]`": CopyingSettings,
    "`[speaker.reward]`": RewardSettings,
    "`[decoding]`": DecodingSettings,
    "`weights`, of the reward and the decoding": MetricWeights,
    "`[ablation]`": AblationSettings,
    "Every policy": BasePolicySettings,
    "Recurrent policies, and your own": PolicySettings,
    "A policy's `reward`": PolicyRewardSettings,
    "`[generative]`": GenerativeSettings,
    "`[map]`": MapSettings,
    "The map and the checker": WithTextEncoder,
    "`[map.text_encoder]`": TextEncoderSettings,
    "`[street]`": StreetSettings,
    "`[combined]`": CombinedSettings,
    "`[augmentation]`": AugmentationSettings,
    "`[checker]`": CheckerSettings,
    "`[checker.corruptions]`": CorruptionSettings,
    "`[agent]`": AgentSettings,
    "`[evaluate]`": EvaluationSettings,
    "`[guard]`": GuardSettings,
}


def meanings(kind):
    """Return the docstring of each field that a class itself declares, or None if it has none."""
    body = ast.parse(inspect.getsource(kind)).body[0].body
    return {
        node.target.id: after.value.value if isinstance(after, ast.Expr) else None
        for node, after in pairwise([*body, None])
        if isinstance(node, ast.AnnAssign) and node.target.id in kind.model_fields
    }


def default(kind, key):
    if (field := kind.model_fields[key]).is_required():
        return "Its section's name" if key == "name" else "Required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, Settings):
        return "1 for each"
    value = round(value, 4) if isinstance(value, float) and value > 0.01 else value
    return "None" if value is None else f"`{json.dumps(value)}`"


def page():
    parts = [INTRODUCTION]
    for title, kind in SECTIONS.items():
        bases = (base for base in kind.__mro__[1:] if base in SECTIONS.values())
        inherited = {key for base in bases for key, meaning in meanings(base).items() if meaning}
        rows = ["| Key | Default | Meaning |", "|---|---|---|"]
        changed = []
        for key, own in meanings(kind).items():
            assert own or key in inherited, f"{kind.__name__}.{key} has no docstring"
            if own:
                meaning = " ".join(own.replace("``", "`").split())
                rows.append(f"| `{key}` | {default(kind, key)} | {meaning} |")
            elif key != "name":
                changed.append(f"`{key}` is {default(kind, key)}")
        parts += f"## {title}", "\n".join(rows)
        if changed:
            parts.append(f"By default here, {', '.join(changed)}.")
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
