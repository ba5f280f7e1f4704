"""Any Hugging Face object-detection model, for installs without detectron2."""

from pathlib import Path

import torch
from torch import Tensor

from wayword.features.support.errors import WaywordError, listing
from wayword.features.vision.detectors import Detection
from wayword.features.vision.detectors.labels import clean_label


class HubDetector:
    """Views are resized as the model's own settings say."""

    def __init__(self, folder: Path, min_score: float, device: torch.device) -> None:
        from safetensors import SafetensorError
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        try:
            self._processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
            model, report = AutoModelForObjectDetection.from_pretrained(
                folder, trust_remote_code=False, output_loading_info=True
            )
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            reason = " ".join(str(error).split())[:200]
            raise WaywordError(
                f"{folder} does not load as an object detector ({reason})."
            ) from None
        # transformers only warns, and leaves those layers random.
        if lost := [*report["missing_keys"], *report["mismatched_keys"]]:
            raise WaywordError(
                f"{folder} lacks weights of the detector: {listing(sorted(lost), 3)}. Use a "
                "trained one."
            )
        self._model, self._min_score = model.to(device).eval(), min_score
        self._labels = {int(i): clean_label(name) for i, name in model.config.id2label.items()}

    @torch.inference_mode()
    def __call__(self, views: Tensor) -> list[list[Detection]]:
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
                Detection(label, score, box)
                for i, score, box in zip(
                    *(r[key].tolist() for key in ("labels", "scores", "boxes")), strict=True
                )
                if (label := self._labels[i])
            ]
            for r in results
        ]
