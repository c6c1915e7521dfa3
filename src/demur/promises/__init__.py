"""From held-out evidence to a policy, the promise that it keeps, and tests of that promise."""
