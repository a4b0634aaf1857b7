"""Executions: the actor that drives a machine, and the calls that start and consume one."""
