"""One child process, as the host sees it. It knows no pool, and lives on the reactor."""
