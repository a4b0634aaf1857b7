"""What differs between systems: each facility, how it is probed for, and what stands in for it."""
