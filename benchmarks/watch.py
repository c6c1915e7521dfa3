"""The watch: its false alarms and delays by simulation."""

import numpy as np
from common import arguments, parallel, show

from demur.promises.watch import Watch


def alarm_at(seed, good, bad, rate):
    """The labels after the change at which the alarm came, or NaN. The good ones miss 10% of the time."""
    missed = np.random.default_rng(seed).random(good + bad) < np.repeat([0.1, rate], [good, bad])
    count = np.arange(1.0, good + bad + 1) - good
    alarm = Watch("all", 0.9)._bet(missed, count, count).alarm  # the first, which `after` may let lapse
    return np.nan if alarm is None else alarm


def simulations(trials, labels):
    alarms = np.array(parallel(alarm_at, [(seed, labels, 0, 0.1) for seed in range(trials)]))
    lines = [[f"false alarms over {labels:,} labels, at exactly 90%", f"{np.isfinite(alarms).mean():.1%}"]]
    for rate in (0.2, 0.4):
        for good in (0, 10_000):
            delays = np.array(parallel(alarm_at, [(seed, good, 3000, rate) for seed in range(trials)]))
            what = f"labels to catch a fall to {1 - rate:.0%}, after {good:,} good ones"
            lines.append(
                [what, f"median {np.median(delays[delays > 0]):.0f}, mean {delays[delays > 0].mean():.0f}"]
            )
    return lines


def main():
    args = arguments(__doc__, data=False, trials=1000, labels=100_000)
    show(["at a 5% chance of a false alarm", "result"], simulations(args.trials, args.labels))


if __name__ == "__main__":
    main()
