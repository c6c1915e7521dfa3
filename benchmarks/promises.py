"""The audit: how often a promise at 95% confidence is broken, as a user would find it.

A trial writes a table to a CSV file, runs `demur fit` on it with no other help, and loads the model. It is
broken if under 90% of its answers to new rows are right, as counted here and not by demur. Simulated tables
are judged on 3,000 rows with 20 true values each, and real ones on up to 9,000 rows that were not drawn. A
model that finds time order claims nothing of later rows, and so breaks nothing.

The trials of a line take turns to ask for 80% coverage, for a tolerance, and for a limit at the median. The
tolerance is a tenth more than a pilot fit found for half the rows. Each trial also makes a shortlist of the
new rows above the median, at 80% precision.

The gap is a sharper check. Among the surest 40% of the evidence, and the new rows that are scored as well,
it is the new rows' share of misses at the pilot's tolerance less the evidence's. Above 0, the evidence
flatters the model. It is a mean over the trials, with its standard error.
"""

import shlex
import tempfile
from functools import partial
from pathlib import Path

import audited
import numpy as np
from common import arguments, parallel, show
from typer.testing import CliRunner

import demur
from demur.cli.app import app

REQUESTS = ("coverage", "tolerance", "limit")


def draw(data, name, rows, seed):
    kind = audited.SIMULATED.get(name) or partial(audited.REAL[name], data)
    return kind(np.random.default_rng([seed, *name.encode()]), rows)


def fit(case, flags):
    with tempfile.TemporaryDirectory() as folder:
        table, pool, model = (Path(folder, name) for name in ("table.csv", "pool.csv", "model.demur"))
        case.labelled.to_csv(table, index=False)
        words = ["fit", table, "--target", "y", "-o", model, *shlex.split(f"{flags} {case.flags}")]
        if case.pool is not None:
            case.pool.to_csv(pool, index=False)
            words += ["--like", pool]
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        if result.exit_code:
            raise RuntimeError(result.output)
        return demur.load(model)


def pilot(data, name, rows, model):
    case = draw(data, name, rows, 10**6)
    found = fit(case, f"--coverage 0.5 --model {model}").promise_.tolerance
    return 1.1 * min(found, 2 * case.truth.std()), float(np.median(case.truth)) + 1e-6


def gap(model, case, tolerance):
    """Against the evidence on the kind of cluster, known or new, that most of the new rows are from."""
    evidence, rows = model.state_.heads[0].evidence, model.state_.assess(case.new)[0].rows
    kind = np.bincount(rows.novelties).argmax()
    evidence = evidence.of_novelty(kind)
    if len(evidence) < 30 or evidence.pool or evidence.time is not None:
        return np.nan
    cut = np.quantile(evidence.rows.uncertainty, 0.4, method="lower")
    old, new = evidence.rows.uncertainty <= cut, (rows.uncertainty <= cut) & (rows.novelties == kind)
    if not new.any():
        return np.nan
    missed = np.abs(np.array(evidence.truth.ends) - evidence.rows.prediction).max(axis=0) > tolerance
    return (np.abs(case.truth - rows.prediction)[:, new] > tolerance).mean() - missed[old].mean()


def trial(data, name, rows, flags, seed, tolerance, limit):
    """The least share of right answers in any claim, the share answered, false picks, and the gap."""
    asked = ("", f"--tolerance {tolerance}", f"--at-least {limit} --reliability 0.9")[seed % 3]
    case = draw(data, name, rows, seed)
    model = fit(case, f"{flags} {asked}")
    said, truth = model.decide(case.new), case.truth
    if said.verdict is None:
        claims = [np.abs(truth - said.prediction)[:, said.accepted] <= model.promise_.tolerance]
    else:
        claims = [truth[:, said.verdict == "pass"] >= limit, truth[:, said.verdict == "fail"] < limit]
    picks = demur.shortlist(model, case.new, at_least=limit, precision=0.8).rows
    if model.promise_.stretches:
        return 1.0, said.accepted.mean(), 0.0, np.nan
    right = min((claim.mean() for claim in claims if claim.size), default=1.0)
    false = (truth[:, picks] < limit).mean() if len(picks) else 0.0
    return right, said.accepted.mean(), false, gap(model, case, tolerance) if tolerance else np.nan


def cells(found):
    """The table's cells for some trials."""
    broken, gaps = found[:, 0] < 0.9, 100 * found[np.isfinite(found[:, 3]), 3]
    pooled = f"{gaps.mean():+.1f} ± {gaps.std(ddof=1) / np.sqrt(len(gaps)):.1f}" if len(gaps) > 1 else ""
    return [
        f"{broken.sum()} of {len(found)}",
        f"{found[:, 1].mean():.0%}",
        pooled,
        f"{found[:, 2].mean():.0%}",
    ]


def main():
    kinds = [*audited.SIMULATED, *audited.REAL]
    args = arguments(
        __doc__, kinds=kinds, rows=400, trials=60, model="blend", calibrations=["auto", "holdout"]
    )
    pilots = parallel(pilot, [(args.data, name, args.rows, args.model) for name in args.kinds])
    lines, every = [], {calibration: [] for calibration in args.calibrations}
    for name, fixed in zip(args.kinds, pilots, strict=True):
        lines.append([name])
        for calibration in args.calibrations:
            case = (
                args.data,
                name,
                args.rows,
                f"--model {args.model} {'--holdout' * (calibration == 'holdout')}",
            )
            found = np.array(parallel(trial, [(*case, seed, *fixed) for seed in range(args.trials)]))
            every[calibration].append(found)
            lines[-1] += cells(found)
        print(*lines[-1], sep=" | ", flush=True)
    for request, turns in [
        *((f"all, asked for a {r}", slice(i, None, 3)) for i, r in enumerate(REQUESTS)),
        ("all", slice(None)),
    ]:
        lines.append([request])
        for own in every.values():
            lines[-1] += cells(np.array(own)[:, turns].reshape(-1, 4))
    print(f"\n{args.trials} trials of {args.rows} rows, with --model {args.model}\n")
    show(
        [
            "data",
            *(c for own in args.calibrations for c in (f"{own}: broken", "answered", "gap", "false picks")),
        ],
        lines,
    )


if __name__ == "__main__":
    main()
