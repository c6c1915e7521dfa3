"""Molecules: what counts as one, when two are the same, and what a saved model assumes of RDKit."""

import gzip
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from rdkit import Chem
from rdkit.Chem import Descriptors, rdDepictor

import demur
from demur import DemurWarning
from demur.deploy.modelfile.stand_ins import PlainMoleculeColumn
from demur.tables.batch import Batch
from demur.tables.columns import molecules
from demur.tables.columns.schema import Schema
from demur.tables.units import units_of

ENDS = ["O", "N", "Cl", "C(=O)O", "C#N", "c1ccccc1"]
SMILES = ["C" * (2 + i // 6) + ENDS[i % 6] for i in range(60)]


def table(*cells):
    return pa.table({"mol": list(cells)})


@pytest.fixture(scope="module")
def schema():
    return Schema.infer(table(*SMILES))


def features(schema, *cells):
    return schema.encode(table(*cells)).matrix


@pytest.mark.parametrize("installed", [True, False])
@pytest.mark.parametrize("code", ["c{}", "C{}", "N(O){}", "CO{}"])
def test_codes_are_not_molecules(code, installed, monkeypatch):
    monkeypatch.setattr(molecules, "available", lambda: installed)
    assert not molecules.look_like_smiles([code.format(i) for i in range(60)])
    assert molecules.look_like_smiles([*SMILES, "oops", "C1CC"])


def test_objects_extended_smiles_and_other_spellings_are_the_same_molecule(schema):
    objects = pd.DataFrame({"mol": [Chem.AddHs(Chem.MolFromSmiles(text)) for text in SMILES]})
    assert Schema.infer(objects).columns[0].kind == "molecule"
    assert_array_equal(schema.encode(objects).matrix, features(schema, *SMILES))
    found = features(schema, "CCc1ccccc1", "C1=CC=CC=C1CC", "CCc1ccccc1 |$_R1;;;;;;;$|")
    assert (found == found[0]).all()
    assert Schema.infer(table(*(f"{text} |$a$|" for text in SMILES))).columns[0].kind == "molecule"


def test_two_spellings_of_a_molecule_are_one_unit(schema):
    again = [Chem.MolToSmiles(Chem.MolFromSmiles(text), rootedAtAtom=1, kekuleSmiles=True) for text in SMILES]
    batch = Batch.labelled(table(*SMILES, *again), np.random.default_rng(0).normal(size=120))
    codes = units_of(schema, batch, None).codes
    assert_array_equal(codes[:60], codes[60:])
    assert len(set(codes)) == 60


def test_mirror_images_differ_except_in_the_first_edition(schema):
    old = schema.with_columns({0: PlainMoleculeColumn(schema.columns[0].name)})
    for pair in ("N[C@H](C)CCO", "N[C@@H](C)CCO"), ("C/C=C/CO", "C/C=C\\CO"):
        assert not np.array_equal(*features(schema, *pair))
        assert np.array_equal(*features(old, *pair))
    assert not np.array_equal(*features(old, "CCCCN", "CCCCN.Cl"))


@pytest.mark.parametrize(
    ("salt", "parent"),
    [
        ("CCCCN.Cl", "CCCCN"),
        ("CCCC[NH3+].Cc1ccc(cc1)S(=O)(=O)[O-]", "CCCCN"),
        ("C1CNCCN1.OC(=O)[C@H](O)[C@@H](O)C(=O)O", "C1CNCCN1"),
        ("[Na+].[O-]C(=O)c1ccccc1", "OC(=O)c1ccccc1"),
        ("CCCC[NH3+].[Cl-]", "CCCCN"),
        ("[Na+].CCC(=O)[O-].O.O", "CCC(=O)O"),
        ("CCCCCCCCCN.CCCCCCCCCN.OC(=O)C=CC(=O)O", "CCCCCCCCCN"),
    ],
)
def test_a_salt_is_read_as_its_parent_and_says_so(schema, salt, parent):
    with pytest.warns(DemurWarning, match="read as its parent"):
        assert np.array_equal(*features(schema, salt, parent))


def test_a_mixture_is_declined_by_name_unless_training_had_them(schema):
    assert "a salt or mixture" in schema.encode(table("CCCCCO.CCCCN")).problems[0]
    liquids = Schema.infer(table(*(f"{text}.[{['Cl', 'Br'][i % 2]}-]" for i, text in enumerate(SMILES))))
    assert not np.array_equal(*features(liquids, "CCCCO.[Cl-]", "CCCCO.[Br-]"))
    assert not liquids.encode(table("CCCCCO.CCCCN")).faults.any()


def test_a_saved_model_refuses_an_rdkit_that_describes_molecules_otherwise(tmp_path, monkeypatch):
    y = np.arange(60) // 6 + np.random.default_rng(0).normal(0, 0.1, 60)
    model = demur.SelectiveRegressor(demur.LeastSquares(alpha=1.0)).fit(table(*SMILES), y, order=False)
    demur.save(model, tmp_path / "m.demur")
    assert_array_equal(demur.load(tmp_path / "m.demur").predict(table("CCO")), model.predict(table("CCO")))
    monkeypatch.setattr(Descriptors, "NumHAcceptors", Descriptors.NOCount)
    for copy in demur.load(tmp_path / "m.demur"), pickle.loads(pickle.dumps(model)):
        with pytest.raises(ValueError, match=r"'NumHAcceptors'.*pip install rdkit==20\d\d"):
            copy.decide(table("CCO"))


def record(smiles, title="", **properties):
    rdDepictor.Compute2DCoords(molecule := Chem.MolFromSmiles(smiles, sanitize=smiles != "C(C)(C)(C)(C)C"))
    block = title + Chem.MolToMolBlock(molecule, forceV3000=title == "b")
    return block + "".join(f">  <{name}>  (1)\n{value}\n\n" for name, value in properties.items()) + "$$$$\n"


@pytest.mark.parametrize(
    "save", [str.encode, lambda text: gzip.compress(text.replace("\n", "\r\n").encode())]
)
def test_an_sd_file_keeps_every_record_with_its_properties(tmp_path, save):
    records = [
        record("C[C@H](N)CO", logS=-1.5),
        record("CCO", "b", logS=0.25, note="two\nlines"),
        record("C(C)(C)(C)(C)C", "c", LOGS=3),
    ]
    (tmp_path / "t").write_bytes(save("".join(records)))
    assert demur.read_table(tmp_path / "t").to_pydict() == {
        "smiles": ["C[C@H](N)CO", "CCO", "(faulty structure)"],
        "logS": [-1.5, 0.25, 3],
        "title": [None, "b", "c"],
        "note": [None, "two\nlines", None],
    }


@pytest.mark.parametrize(
    "change", [(" V2000", ""), ("$$$$\n", "$$$$\n\n")], ids=["no version", "blank lines"]
)
def test_an_sd_file_from_a_careless_writer_reads_alike(change, tmp_path):
    text = "".join(
        f"{Chem.MolToMolBlock(Chem.MolFromSmiles(s))}>  <pKi>\n5\n\n$$$$\n" for s in ("CCO", "CCN")
    )
    (tmp_path / "a.sdf").write_text(text.replace(*change))
    assert demur.read_table(tmp_path / "a.sdf").to_pydict() == {"smiles": ["CCO", "CCN"], "pKi": [5, 5]}
