"""Where an ONNX model's two files are."""

import os
from pathlib import Path
from typing import NamedTuple

from intentmesh.encoders.base import EncoderFailure

FOLDER_VARIABLE = "INTENTMESH_MODEL_DIR"
TOKENIZER = "tokenizer.json"


class ModelFiles(NamedTuple):
    graph: Path
    tokenizer: Path


def in_folder(model: str) -> bool:
    """Whether the model is read from a local folder, and not from Hugging Face."""
    looks_like_one = Path(model).is_dir() or model.startswith((".", "/"))
    return bool(os.environ.get(FOLDER_VARIABLE)) or looks_like_one


def locate(model: str, file: str, *, download: bool) -> ModelFiles:
    """Find the files in the folder `model`, in the models folder, or in the hub's cache."""
    root = os.environ.get(FOLDER_VARIABLE)
    if not in_folder(model):
        try:
            return from_hub(model, file, offline=True)
        except EncoderFailure:
            if not download:
                raise
        return from_hub(model, file)
    folder = Path(model) if Path(model).is_dir() else Path(root or "", model)
    for name in (file, TOKENIZER):
        if not (folder / name).is_file():
            raise EncoderFailure(
                f"The model's folder has no {name}. Check matching.encoder and {FOLDER_VARIABLE}, "
                "or fill it with `python -m intentmesh.encoders.fetch`."
            )
    return ModelFiles(folder / file, folder / TOKENIZER)


def from_hub(
    model: str, file: str, *, offline: bool = False, into: Path | None = None
) -> ModelFiles:
    from huggingface_hub import hf_hub_download

    def get(name: str) -> Path:
        try:
            return Path(hf_hub_download(model, name, local_files_only=offline, local_dir=into))
        except Exception as error:  # the hub's client also lets its HTTP library's errors through
            cause = "it is not downloaded" if offline else type(error).__name__
            raise EncoderFailure(
                f"Could not get {name} of the model {model!r} ({cause}). Check matching.encoder "
                "and the network, then run `python -m intentmesh.encoders.fetch`."
            ) from error

    return ModelFiles(get(file), get(TOKENIZER))
