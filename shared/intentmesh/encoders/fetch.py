"""`python -m intentmesh.encoders.fetch [FOLDER]`: get a model ahead of time."""

import argparse
import sys
from pathlib import Path

from intentmesh.encoders.base import NOT_INSTALLED, EncoderFailure
from intentmesh.encoders.files import FOLDER_VARIABLE, from_hub
from intentmesh_core.catalogue.matching_settings import DEFAULT_FILE, DEFAULT_MODEL


def main() -> None:
    parser = argparse.ArgumentParser(description="Download an embedding model from Hugging Face.")
    parser.add_argument(
        "folder", nargs="?", type=Path, help=f"for {FOLDER_VARIABLE}; by default the hub's cache"
    )
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--file", default=DEFAULT_FILE)
    given = parser.parse_args()
    try:
        files = from_hub(given.model, given.file, into=given.folder and given.folder / given.model)
    except ImportError:
        sys.exit(f"error: {NOT_INSTALLED}")
    except EncoderFailure as failure:
        sys.exit(f"error: {failure.message}")
    print(*files, sep="\n")


if __name__ == "__main__":
    main()
