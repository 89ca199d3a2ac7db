"""Call a job's options by the names that the page shows, and not by the command's flags."""

from makeway.errors import OptionError, RequestError


def label_of(option: str) -> str:
    return option.replace("_", " ").capitalize()


def in_pages_words(error: RequestError) -> str:
    if isinstance(error, OptionError):
        return error.worded(lambda option: f"“{label_of(option)}”")
    return str(error)
