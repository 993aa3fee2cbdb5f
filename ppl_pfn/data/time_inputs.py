"""Inputs that give the time of a series' rows. Only the order of the rows counts, so they serve to check that order."""

import numpy as np

from ppl_pfn.data.history import encode_panels, find_predecessors, get_history, get_positions
from ppl_pfn.data.rows import Rows
from ppl_pfn.language.graph import Lag
from ppl_pfn.language.program import Program

MIN_STEP_COUNT = 7  # fewer values can be evenly spaced by chance
MIN_REGULAR_FRACTION = 0.9  # business days stay below this, so a weekend is no skipped period
STEP_TOLERANCE = 0.12  # relative; months have 28 to 31 days
MIN_SKIP_RATIO = 1.5  # to the usual step


def find_time_steps(program: Program, rows: Rows) -> dict[str, float]:
    """The usual step of each `date`, or NaN if it has none, and of each other input that counts the periods.

    Such an input is distinct and evenly spaced within each panel, once it is sorted.
    """
    panels, steps = encode_panels(rows, program.panel), dict.fromkeys(sorted(program.dates), np.nan)
    for name, node in program.inputs.items():
        if node.op != "input" or node.shape:
            continue
        order = np.lexsort([rows.inputs[name], panels])
        changes = np.diff(rows.inputs[name][order])[np.diff(panels[order]) == 0]
        if len(changes) >= MIN_STEP_COUNT and (changes > 0).all():
            step = float(np.median(changes))
            if (abs(changes / step - 1) < STEP_TOLERANCE).mean() >= MIN_REGULAR_FRACTION:
                steps[name] = step
    return steps


def describe_misplaced_rows(program: Program, data: Rows, rows: Rows) -> list[str]:
    """Notices of a time that runs backwards, or that skips periods, at one of `rows`: the `data` or their queries."""
    history, notices = get_history(rows), []
    sources = find_predecessors(history, Lag("", 1, program.panel))[get_positions(rows)]
    for name, step in find_time_steps(program, get_history(data)).items():
        changes = np.where(sources >= 0, rows.inputs[name] - history.inputs[name][sources], np.nan)
        if (is_earlier := changes < 0).any():
            notices.append(
                f"{rows.locate(is_earlier.argmax())}: `{name}` is earlier than in the row before. `previous` follows "
                "the order of the rows, with the queries after the data, so sort them from the oldest to the newest."
            )
        # A program that reads the earlier time allows for the length of each step.
        elif name not in program.lagged and (is_late := changes > MIN_SKIP_RATIO * step).any():
            index = is_late.argmax()
            notices.append(
                f"{rows.locate(index)}: `{name}` is about {changes[index] / step:,.0f} periods after the row before, "
                "but `previous` takes each row as one step. Add a row for each skipped period, with an empty "
                f"`{program.target_name}`."
            )
    return notices
