"""Display names of the recipes' training and test conditions."""

# Listed rather than parsed: a user's own "10s" may mean seconds, and "2016" a year.
_DISPLAY_NAMES = {
    ("train", "1s"): "1 session",
    ("train", "2s"): "2 sessions",
    ("train", "2f"): "2 full sessions",
    ("train", "1h"): "1 handset",
    ("train", "2h"): "2 handsets",
    ("test", "3"): "3 s",
    ("test", "10"): "10 s",
    ("test", "30"): "30 s",
}


def format_condition_name(column: str, name: str) -> str:
    """Return the display form of `name` in the results column `column`, such as 'train' or 'test'.

    An unrecognised name is returned unchanged. TSV files and file names do not use display names.
    """
    return _DISPLAY_NAMES.get((column, name), name)
