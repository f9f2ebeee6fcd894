"""The `matching` section of mesh.yaml. Importing it must not load numpy."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, FailFast, Field, model_validator

from intentmesh_core.catalogue.config import SecretRef, Section
from intentmesh_core.model.config_values import SkillId, Text, Texts, Url, Weight, fault
from intentmesh_core.model.values import any_spelling
from intentmesh_core.text.words import tokens

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
DEFAULT_FILE = "onnx/model_quantized.onnx"
LOWEST_THRESHOLD = 0.05

FallbackMode = Literal["never", "on_no_embedding", "always"]
EncoderType = Literal["onnx", "openai", "bedrock"]
_KEYS_OF_TYPE: dict[EncoderType, tuple[str, ...]] = {
    "onnx": (),
    "openai": ("url", *SecretRef.model_fields),
    "bedrock": ("region",),
}


class RuleWeights(Section):
    """How much each rule counts when the rules choose between skills. 0 switches one off."""

    keyword: Weight = Field(
        default=0.60, description="The score for each of the skill's keywords in the text."
    )
    tag: Weight = Field(
        default=0.25, description="The weight of the skill's share of the text's tags."
    )
    type: Weight = Field(
        default=0.15, description="The weight of the skill's share of the text's input types."
    )


class Override(Section):
    """A phrase that decides the skill, whatever else the text says."""

    phrase: Text = Field(
        description="The phrase, which is matched as whole words in any letter case."
    )
    intent: SkillId = Field(description="The skill that gets the request.")

    @model_validator(mode="after")
    def _has_a_word(self) -> Self:
        if not tokens(self.phrase):
            raise fault("holds no word, so it could never match. Write one", "phrase")
        return self


class Vocabulary(Section):
    """Words added to the built-in ones."""

    tags: Texts = Field(
        default=[], description="More tags. Those that skills declare always count."
    )
    types: dict[Text, Texts] = Field(
        default={}, description="For each input type, more words that hint at it."
    )


class EncoderSettings(SecretRef):
    """The embedding model that `semantic` uses."""

    type: Annotated[EncoderType, BeforeValidator(any_spelling(EncoderType))] = Field(
        default="onnx",
        description="Where the model runs: `onnx` in the mesh's process, `openai` at an "
        "OpenAI-compatible endpoint, or `bedrock` on AWS.",
    )
    model: str = Field(
        default=DEFAULT_MODEL,
        min_length=1,
        max_length=1024,
        description="For `onnx`, a Hugging Face name or a folder. Otherwise it is the service's "
        "id for the model.",
    )
    file: str = Field(default=DEFAULT_FILE, description="For `onnx`, the model's file.")
    pooling: Literal["mean", "cls"] = Field(
        default="mean",
        description="For `onnx`, how the vectors of tokens become one. The model's card says "
        "which it needs.",
    )
    prefix: str = Field(
        default="",
        max_length=256,
        description="Text to put before every input, as some models require.",
    )
    url: Url | None = Field(
        default=None, description="For `openai`, the address that ends in `/v1`."
    )
    region: str | None = Field(default=None, description="For `bedrock`, the AWS region.")
    timeout_ms: int = Field(
        default=2_000,
        ge=1,
        le=60_000,
        description="How long a request waits for a hosted model, in milliseconds.",
    )

    @model_validator(mode="after")
    def _keys_fit_type(self) -> Self:
        for kind, keys in _KEYS_OF_TYPE.items():
            for key in keys:
                if kind != self.type and getattr(self, key):
                    raise fault(f"is only for `type: {kind}`. Set that, or remove it", key)
        if self.type == "openai" and not self.url:
            raise fault("needs `url`, as in https://llm.example/v1. Add it")
        if self.type != "onnx" and self.model == DEFAULT_MODEL:
            raise fault("needs `model`, the service's id for an embedding model. Add it")
        return self


class Matching(Section):
    """How a request's text finds its skill."""

    semantic: bool = Field(
        default=False, description="If true, matching uses an embedding model as well as words."
    )
    encoder: EncoderSettings = Field(
        default_factory=EncoderSettings, description="The embedding model that `semantic` uses."
    )
    fallback_mode: Annotated[FallbackMode, BeforeValidator(any_spelling(FallbackMode))] = Field(
        default="on_no_embedding",
        description="When matching goes on without the model. `on_no_embedding` does so if there "
        "is none or it fails, `always` never loads it, and `never` then leaves only "
        "`overrides`.",
    )
    threshold: float = Field(
        default=0.35,
        ge=LOWEST_THRESHOLD,
        le=1,
        description="The confidence that a learned match needs. A higher value refuses more "
        "requests.",
    )
    write_threshold: float = Field(
        default=0.95,
        ge=LOWEST_THRESHOLD,
        le=1,
        description="The confidence at which text alone runs a skill with `effect: write`.",
    )
    enable_tag_matching: bool = Field(
        default=True, description="If true, skills' `tags` are used for matching."
    )
    enable_input_type_matching: bool = Field(
        default=True, description="If true, skills' `input_types` are used for matching."
    )
    weights: RuleWeights = Field(
        default_factory=RuleWeights,
        description="How much keywords, tags and input types count when they choose between "
        "skills.",
    )
    overrides: Annotated[list[Override], FailFast()] = Field(
        default=[],
        description="Phrases that decide the skill, whatever else the text says. The first that "
        "fits wins.",
    )
    vocabulary: Vocabulary = Field(
        default_factory=Vocabulary, description="Words to add to the built-in tags and input types."
    )

    @property
    def uses_model(self) -> bool:
        return self.semantic and self.fallback_mode != "always"
