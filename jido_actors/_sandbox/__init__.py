"""A sandbox's rules, and what the host checks. All but `policy` is loaded only when one is used."""
