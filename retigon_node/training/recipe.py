"""A recipe: the TOML file that says which networks to train, and how."""

import tomllib
from pathlib import Path

from pydantic import Field, ValidationError, ValidationInfo, field_validator

from retigon_node.errors import ConfigError
from retigon_node.model.bundle import ClassifierSpec, SegmenterSpec, Spec, Version
from retigon_node.shipped import shipped


class Schedule(Spec):
    steps: int = Field(gt=0)
    batch: int = Field(gt=1)
    learning_rate: float = Field(gt=0)
    pretrained: bool = True
    frozen_blocks: int = Field(default=0, ge=0)


class SegmenterRecipe(Schedule):
    network: SegmenterSpec
    labels: Path | None = None
    """A table of `path`, `legible` and `outline`, which stand in for the photographs' own."""

    @field_validator("labels")
    @classmethod
    def _beside_the_recipe(cls, path: Path, info: ValidationInfo) -> Path:
        return Path(info.context or "", path)


class ClassifierRecipe(Schedule):
    network: ClassifierSpec
    layer_decay: float = Field(gt=0, le=1)
    drop_path: float = Field(ge=0, lt=1)
    label_smoothing: float = Field(ge=0, lt=1)
    consistency_weight: float = Field(ge=0)
    cup_weight: float = Field(ge=0)
    mimic_weight: float = Field(default=1, gt=0)
    """How much more often a healthy eye is drawn if it is old, hazy or highly myopic."""
    validate_every: int = Field(gt=0)
    validation_photos: int = Field(gt=1)


class SourceRecipe(Spec):
    credit: str = "not stated"
    terms: str = "not stated"
    weight: float = Field(default=1.0, gt=0)
    """The source's relative share of the classifier's batches."""


class Recipe(Spec):
    version: Version
    seed: int = Field(ge=0)
    sensitivity: float | None = Field(default=None, gt=0, lt=1)
    specificity: float | None = Field(default=None, gt=0, lt=1)
    """Wanted on validation data, as for `calibrate`. With neither, the threshold maximises the G-mean."""
    segmenter: SegmenterRecipe
    classifier: ClassifierRecipe
    sources: dict[str, SourceRecipe] = Field(default_factory=dict)

    def source(self, name: str) -> SourceRecipe:
        return self.sources.get(name, SourceRecipe())


def load_recipe(name_or_path: str) -> Recipe:
    named = shipped("models/recipes") / f"{name_or_path}.toml"
    path = named if named.is_file() else Path(name_or_path)
    try:
        text = path.read_text(encoding="utf-8-sig")
        return Recipe.model_validate(tomllib.loads(text), context=path.parent)
    except (OSError, ValueError, ValidationError) as error:
        raise ConfigError(f"The recipe {path} cannot be used: {error}") from error
