"""Flows: dependency graphs of Actions, as immutable data."""

from jido_actors._public import publish as _publish
from jido_actors.flow._components import Case, Choice, Dispatch, Iterate, Map, Reduce, Step, Subflow
from jido_actors.flow._expressions import ref
from jido_actors.flow._flow import Flow

__all__ = ["Case", "Choice", "Dispatch", "Flow", "Iterate", "Map", "Reduce", "Step", "Subflow", "ref"]
_publish(globals())
