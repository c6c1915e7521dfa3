"""Small made-up tables with the names and columns of the public ones that the recipes fetch."""

import numpy as np
import pandas as pd


def homes(rng, n=500):
    counts = {name: rng.integers(1, 5, n) for name in ("bedrooms", "bathrooms", "view", "condition")}
    table = pd.DataFrame(counts).assign(
        date=(np.datetime64("2014-05-02") + rng.integers(365, size=n)).astype(str),
        sqft_living=rng.integers(600, 5000, n),
        waterfront=rng.integers(2, size=n),
        yr_built=rng.integers(1900, 2015, n),
        lat=rng.uniform(47.2, 47.8, n),
        long=rng.uniform(-122.5, -121.5, n),
    )
    return table.assign(
        price=200 * table["sqft_living"] * np.exp(table["lat"] - 47.5 + rng.normal(0, 0.08, n))
    )


def compounds(rng):
    cores, ends = ["c1ccccc1", "C1CCCCC1", "c1ccncc1"], ["O", "N", "Cl", "Br", "S", "C#N", "C(=O)O", "OC"]
    rows = [(a + "C" * n + b, 4.3 + 0.4 * n) for a in cores for n in range(1, 13) for b in ends[:4]]
    smiles, potency = zip(*rows, strict=True)
    return pd.DataFrame({"smiles": smiles, "exp_mean [nM]": 10 ** (9 - rng.normal(potency, 0.2))})


def turbine(rng, n=640):
    table = pd.DataFrame(
        rng.normal(size=(n, 9)), columns=["AT", "AP", "AH", "AFDP", "GTEP", "TIT", "TAT", "TEY", "CDP"]
    )
    return table.assign(NOX=68 - 8 * table["AT"] + np.arange(n) / 200 + rng.normal(size=n))


def meat(rng, n=190):
    amounts, axis = rng.random((n, 3)), np.linspace(0, 1, 100)
    scans = amounts @ np.exp(-np.square((axis - np.array([[0.2], [0.4], [0.7]])) / 0.1)) + rng.random((n, 1))
    table = pd.DataFrame(rng.normal(scans, 0.001), columns=[f"absorbance_{i + 1}" for i in range(100)])
    return table.assign(fat=rng.normal(50 * amounts[:, 1], 0.5))


def barrels(rng, n=200):
    table = pd.DataFrame(rng.random((n, 4)), columns=["n", "theta", "r", "t"])
    return table.assign(toughness=rng.normal(20 * table["theta"] + 10 * table["r"] + 10, 2))


BY_PAGE = {
    "spectra.md": ("tecator.csv", meat),
    "experiment.md": ("barrel.csv", barrels),
    "valuation.md": ("kc_house_data.csv", homes),
    "lab.md": ("CHEMBL204_Ki.csv", compounds),
    "soft-sensor.md": ("gt_2011.csv", turbine),
}
