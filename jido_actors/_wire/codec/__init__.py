"""Values as bytes, with their types kept: replies from workers, and checkpoints. `_format` has the layout."""

from jido_actors._wire.codec._exceptions import reduce_exception
from jido_actors._wire.codec._excluded import excluded_fields, exclusions_seen
from jido_actors._wire.codec._faults import CodecError, type_name
from jido_actors._wire.codec._native import contents, is_flat
from jido_actors._wire.codec._protocols import Unfit, Unknown
from jido_actors._wire.codec._reader import decode, importing_frame_libraries, is_small_and_plain
from jido_actors._wire.codec._registry import functions_for, register_type, registrations
from jido_actors._wire.codec._stand_ins import StandIn
from jido_actors._wire.codec._writer import encode

__all__ = [
    "CodecError",
    "StandIn",
    "Unfit",
    "Unknown",
    "contents",
    "decode",
    "encode",
    "excluded_fields",
    "exclusions_seen",
    "functions_for",
    "importing_frame_libraries",
    "is_flat",
    "is_small_and_plain",
    "reduce_exception",
    "register_type",
    "registrations",
    "type_name",
]
