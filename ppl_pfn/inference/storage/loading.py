"""Opens a saved fit."""

from dataclasses import replace
from os import PathLike

from ppl_pfn.density.likelihood import derive_likelihood
from ppl_pfn.errors import FitFileError, OptionError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.options import Options
from ppl_pfn.inference.storage.container import read_container
from ppl_pfn.inference.storage.rows import decode_rows
from ppl_pfn.inference.storage.samplings import ChangedCoordinatesError
from ppl_pfn.inference.storage.snapshot import Snapshot
from ppl_pfn.language.compiler import compile_program
from ppl_pfn.network.runtime import Network


def load_fit(path: str | PathLike[str], *, progress: bool = True, timeout: float | None = None) -> Fit:
    """The fit that `Fit.save` or `ppl-pfn fit` wrote. Loading runs no code from the file, and reads no other file."""
    if not isinstance(path, str | PathLike):
        raise OptionError(f"`load_fit` takes the path of a saved fit, not {path!r}.")
    Options(timeout=timeout)  # an invalid one is no fault of the file
    document, arrays = read_container(path)
    try:
        source, stored = document["program"], document["options"]
        program = compile_program(source["text"], source["name"], source["constants"])
        options = Options(stored["engine"], stored["effort"], stored["seed"], stored["weights"], progress)
        options = options if options.engine == "nuts" else replace(options, timeout=timeout)
        network = None if options.weights is None else Network(arrays["weights"].tobytes(), str(options.weights))
        rows, likelihood = decode_rows(program, document["rows"], arrays), derive_likelihood(program)
        notices = [str(notice) for notice in document["notices"]]
        try:
            return Fit(program, likelihood, rows, options, notices, network, Snapshot(document["results"], arrays))
        except ChangedCoordinatesError:
            notices.append(
                f"{path}: this version of ppl-pfn represents the latents differently, so it fitted the stored rows "
                "again. Save the fit again to keep the new particles."
            )
    except (LookupError, TypeError, ValueError, AttributeError, AssertionError) as cause:
        raise FitFileError(f"{path} does not follow the format of saved fits: {cause!r}.") from None
    return Fit(program, likelihood, rows, options, notices, network)
