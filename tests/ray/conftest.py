import os

# They need the cluster, which only the run that `test_on_a_cluster.py` starts has.
collect_ignore = [] if os.environ.get("JIDO_TEST_SUPERVISORS") == "ray" else ["inside"]
