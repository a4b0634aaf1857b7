"""All that runs in child processes. The host imports none of it.

keeper              the host's one child; cleans up when the host or the template ends
  template          imports `preload` once, and forks the rest
    reaper          one for each living worker; adopts its orphans, and kills them when it ends
      worker        runs Actions, one at a time
"""
