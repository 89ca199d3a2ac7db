"""The errors that callers see. Each message names the cause, and the fix where there is one."""

import re
from collections.abc import Callable
from pathlib import Path

USE_ADAPTER = "Convert it with llama.cpp's convert_lora_to_gguf.py, and serve its base with --lora."


class MakewayError(Exception):
    """The base class of every error that makeway raises."""

    code: str | None = None
    """The name by which programs know this kind of error, in a reply and in a job's results."""


class ModelError(MakewayError):
    """A model can't be found, converted, loaded or run."""


class OutOfMemoryError(ModelError):
    """A device had no room for a model's weights, its KV pool or its buffers."""


class NotConvertible(ModelError):
    def __init__(self, name: str, why: str, repos: list[str] | None = None) -> None:
        """`repos` are Hugging Face repositories that hold the same model as GGUF files."""
        advice = f"search huggingface.co for '{Path(name).name} GGUF'"
        advice = f"the most used are {', '.join(repos)}" if repos else advice
        super().__init__(
            f"Can't convert {name}: {why}. Use a GGUF repo of this model instead; {advice}."
        )
        self.why = why


class InvalidAnswerError(ModelError):
    """The model finished an answer that doesn't fit its schema. Another try may succeed."""

    code = "invalid_answer"


class RequestError(MakewayError):
    """The caller asked for something invalid.

    `param` is the name of the argument or field that is at fault, or `None` if no single one is.
    """

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class OptionError(RequestError):
    """An invalid request whose message names options, which each interface spells differently.

    In `template`, a name in braces is filled from `values`. Any other name in braces is an option.
    By default, an option is written as its command-line flag.
    """

    def __init__(self, template: str, **values: object) -> None:
        self._template, self._values = template, values
        super().__init__(self.worded(lambda option: f"--{option.replace('_', '-')}"))

    def __reduce__(self) -> tuple[type, tuple[str]]:
        """Pickle this as a plain `RequestError`, because the finished message is not a template."""
        return RequestError, (str(self),)

    def worded(self, name_of: Callable[[str], str]) -> str:
        """Return the message, with each option written as `name_of` spells it."""
        options = {name: name_of(name) for name in re.findall(r"\{(\w+)", self._template)}
        return self._template.format_map(options | self._values)


class ContextLengthError(RequestError):
    """The prompt is so long that the model's context has no room left for an answer."""

    code = "context_length_exceeded"


class OverloadedError(MakewayError):
    """Too many requests are waiting in this lane's queue. The same request may succeed later."""

    code = "rate_limit_exceeded"


class UnavailableError(ModelError):
    """The model's process is down. The same request may succeed after the process restarts."""

    code = "model_unavailable"


class ClosedError(UnavailableError):
    def __init__(self, message: str = "The engine is closed.") -> None:
        super().__init__(message)


class CrashError(UnavailableError):
    """The model's process died while this request was in flight."""


class ModelChangedError(UnavailableError):
    """The model's file was overwritten while the loaded model was still reading weights from it."""


def prompt_too_long(ctx: int, tokens: str) -> ContextLengthError:
    return ContextLengthError(
        f"This model's maximum context length is {ctx} tokens, but the prompt has {tokens} "
        "tokens and the answer needs at least one. Shorten the prompt, or raise --ctx.",
        "prompt",
    )


def embedding_timeout() -> RequestError:
    return RequestError("The time limit passed before all texts were embedded.", "timeout")
