"""An Action whose value the host will check again."""

from __future__ import annotations

from typing import Any

from jido_actors._action.action import Runnable
from jido_actors._action.context import Context
from jido_actors._wire.codec import CodecError, encode


class Unconverted(Runnable):
    """Checks the value but sends it as it was returned, so that a validator which changes it does so once."""

    def __init__(self, action: Runnable) -> None:
        self.name = action.name
        self._action = action

    def perform(self, input: Any, context: Context) -> Any:
        return self._action.perform(input, context)

    def check_output(self, value: Any) -> Any:
        checked = self._action.check_output(value)
        try:
            if checked is not value:
                encode(value, [], plain=True)
        except CodecError:  # Such as a generator, which the check has made a list.
            return checked
        return value
