"""The host's side of a sandbox. All but `policy` is loaded only when one is used."""
