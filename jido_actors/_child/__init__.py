"""All that runs in child processes: the keeper, the template and the workers."""
