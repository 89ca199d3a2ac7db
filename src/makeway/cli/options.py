"""The options that the commands which ask the model share."""

from typing import Annotated

import typer

Model = Annotated[
    str | None,
    typer.Option("--model", "-m", help="A .gguf file, a folder, or org/repo[:QUANT] on the hub."),
]
Server = Annotated[str | None, typer.Option(metavar="URL", help="Use this server.")]
System = Annotated[str | None, typer.Option(help="The system message.")]
MaxTokens = Annotated[int | None, typer.Option(min=1, help="Longest answer.")]
Temperature = Annotated[float | None, typer.Option(min=0, max=2, help="0 is greedy.")]
Seed = Annotated[int | None, typer.Option(help="Repeat a sampled answer.")]
