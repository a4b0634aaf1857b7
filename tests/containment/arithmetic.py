"""Imports nothing, so that a fresh process of any kind loads it quickly."""


def add(a: int, b: int) -> int:
    return a + b


def send_sum(connection, a, b):
    connection.send(add(a, b))
