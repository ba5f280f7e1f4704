"""METEOR 1.5's own aligner, set up as pycocoevalcap does. Runs in a Java worker."""

from pathlib import Path
from typing import Any

import jpype


class MeteorService:
    def __init__(self) -> None:
        self._meteor = jpype.JPackage("edu").cmu.meteor
        self._settings = self._meteor.scorer.MeteorConfiguration()
        self._settings.setLanguage("en")
        # A text is normalised once, beforehand, however many others it is aligned with.
        self._settings.setNormalization(self._meteor.util.Constants.NO_NORMALIZE)
        self._scorer: Any = None

    def normalised(self, texts: list[str]) -> list[str]:
        """Return texts as METEOR's ``-norm`` leaves them: in lower case, with punctuation."""
        normalise, language = self._meteor.util.Normalizer.normalizeLine, self._settings.getLangID()
        return [jpype.JString(normalise(text, language, True)).toLowerCase() for text in texts]

    def load(self, paraphrases: str) -> None:
        self._settings.setParaFileURL(jpype.JClass("java.net.URL")(Path(paraphrases).as_uri()))
        self._scorer = self._meteor.scorer.MeteorScorer(self._settings)

    def statistics(self, groups: list[list[str]]) -> list[list[float]]:
        """Return the counts of each group's first normalised text against its best other."""
        listed = jpype.JClass("java.util.ArrayList")
        counts = (self._scorer.getMeteorStats(group[0], listed(group[1:])) for group in groups)
        return [[float(number) for number in found.toString().split()] for found in counts]
