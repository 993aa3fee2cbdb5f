"""Copies an example program and its data, as a start for one's own."""

import difflib
import os
from pathlib import Path

from ppl_pfn.errors import OptionError, PplPfnError
from ppl_pfn.utils import resources

COPIED_SUFFIXES = (".ppl", ".csv", ".md")


def starters() -> dict[str, str]:
    """The name of each, with the first sentence of its program's opening comment."""
    paths = sorted(resources.get_resource_directory("programs").glob("*/model.ppl"))
    comments = {path.parent.name: path.read_text(encoding="utf-8").splitlines()[0] for path in paths}
    return {name: comment.lstrip("# ").split(". ")[0].rstrip(".") for name, comment in comments.items()}


def new(name: str, folder: str | os.PathLike[str] | None = None) -> Path:
    """Copies a starter into `folder`, by default `./name`, and returns that. A file in the way stops it all."""
    known = list(starters())
    if name not in known:
        guess = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(str(name), known, n=1))
        raise OptionError(f"there is no starter {name!r}.{guess} The starters are {', '.join(known)}.")
    directory = Path(name if folder is None else folder)
    sources = sorted(
        path
        for path in (resources.get_resource_directory("programs") / name).iterdir()
        if path.suffix in COPIED_SUFFIXES
    )
    if taken := [str(directory / source.name) for source in sources if os.path.lexists(directory / source.name)]:
        raise PplPfnError(f"will not write over {', '.join(taken)}. Name another folder.")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for source in sources:
            with (directory / source.name).open("xb") as file:
                file.write(source.read_bytes())
    except OSError as cause:
        raise PplPfnError(f"{directory}: cannot write in the folder: {cause.strerror or cause}.") from None
    return directory
