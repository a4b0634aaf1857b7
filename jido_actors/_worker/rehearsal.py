"""Doing once, in the template, what each worker would otherwise do in its first call."""

from __future__ import annotations

import importlib

from jido_actors._action.action import Action
from jido_actors._action.context import Context


def rehearse() -> None:
    def sample(number: int, text: str = "") -> list[int]:
        return [number]

    action = Action(sample)
    action.check_output(action.perform({"number": 1}, Context()))
    importlib.import_module("multiprocessing.popen_fork")
