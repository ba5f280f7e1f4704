"""Any Hugging Face object-detection model, for installs without detectron2."""

from pathlib import Path

import torch
from torch import Tensor

from wayword.features.vision.detectors import DetectedBox
from wayword.features.vision.detectors.labels import clean_label
from wayword.features.vision.hub_models import load_whole, loading


class HubDetector:
    """Views are resized as the model's own settings say."""

    def __init__(self, folder: Path, min_score: float, device: torch.device) -> None:
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        with loading(folder, "an object detector"):
            self._processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
            model = load_whole(AutoModelForObjectDetection, folder)
        self._model, self._min_score = model.to(device).eval(), min_score
        self._labels = {int(i): clean_label(name) for i, name in model.config.id2label.items()}

    @torch.inference_mode()
    def __call__(self, views: Tensor) -> list[list[DetectedBox]]:
        inputs = self._processor(images=list(views.cpu()), return_tensors="pt").to(
            self._model.device
        )
        results = self._processor.post_process_object_detection(
            self._model(**inputs),
            threshold=self._min_score,
            target_sizes=[views.shape[2:]] * len(views),
        )
        return [
            [
                DetectedBox(label, score, box)
                for i, score, box in zip(
                    *(r[key].tolist() for key in ("labels", "scores", "boxes")), strict=True
                )
                if (label := self._labels[i])
            ]
            for r in results
        ]
