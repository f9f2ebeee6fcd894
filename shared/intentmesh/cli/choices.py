"""A `confirm` answer on the command line: its choices, and the prompt that picks one."""

from typing import Any

import typer

from intentmesh.cli.output import echo_stderr


def show_choices(choices: list[dict[str, Any]]) -> None:
    for place, choice in enumerate(choices, 1):
        line = f"  {place}. {choice['intent']} ({choice['effect']}, {choice['confidence']:.2f})"
        echo_stderr(f"{line}: {choice['description']}" if choice["description"] else line)


def ask_for_pick(listed: list[dict[str, Any]], request: str) -> str | None:
    """The id of the choice that the person at the terminal picks. Enter alone picks none."""
    from intentmesh_core.model.answer import Choice
    from intentmesh_core.policy.picks import NoPick, meant_by_yes, read_pick

    choices = [Choice.model_validate(choice) for choice in listed]
    echo_stderr("Nothing has run yet. The request may mean:", colour="cyan")
    show_choices(listed)
    if meant := meant_by_yes(choices, request):
        question = f"Run {meant}? [y/N{', or a number' if len(choices) > 1 else ''}]"
    else:
        question = "Run which? [a number, or Enter for none]"
    while True:
        typed = typer.prompt(question, "no", show_default=False, err=True)
        pick = read_pick(typed, choices, request)
        if isinstance(pick, str):
            return pick
        if pick is NoPick.DECLINED:
            return None
