"""Coverage as a verification engineer sees it: bins, a list of holes, and lcov's files."""
