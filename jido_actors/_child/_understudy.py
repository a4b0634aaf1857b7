"""What a spare worker imports and calls as it rehearses."""


def sample(number: int, text: str = "") -> int:
    return number
