"""`opdiff compare` on text, on trtexec's JSON and on folders."""

import numpy as np
import pytest

X = np.random.default_rng(0).standard_normal((2, 3, 4)).astype("float32")


def rows(values, form="{:g}", between=","):
    return "".join(between.join(form.format(value) for value in row) + "\n" for row in values.reshape(-1, 4).tolist())


def trtexec(values):
    printed = ", ".join(f"{value:g}" for value in values.flat)
    return f'[\n  {{ "name" : "y"\n  , "dimensions" : "2x3x4"\n  , "values" : [ {printed} ]\n  }}\n]\n'


FORMS = {
    "a.csv": rows,
    "fixed.txt": lambda x: rows(x, "{:f}", " "),
    "savetxt.txt": lambda x: rows(x, "{:.18e}", "\n"),
    "excel.csv": lambda x: "\ufeffa;b;c;d\r\n" + rows(x, between=";").replace(".", ",").replace("\n", "\r\n"),
    "column.csv": lambda x: rows(x, "{:g}", "\n").replace(".", ","),
    "spaces.txt": lambda x: rows(x, "{:g}", " ").replace(".", ","),
    "quoted.csv": lambda x: rows(x, '"{:g}"').replace(".", ","),
    "loop.dat": lambda x: rows(x, "{:g}, ", "").replace("\n", ""),
    "printed.txt": lambda x: f"# layer 3\n{x}",
    "wrapped.txt": lambda x: np.array2string(x, max_line_width=30),
    "pandas.csv": lambda x: "0,1,2,3\n" + rows(x),
    "trtexec.json": trtexec,
}


@pytest.mark.parametrize("name", FORMS)
def test_text_passes_as_far_as_its_digits_go_and_a_small_error_does_not(cli, project, name):
    np.save("expected.npy", X)
    project(name, FORMS[name](X).encode())
    for words in ((name, "expected.npy"), ("expected.npy", name), (name, name)):
        ran = cli("compare", *words)
        assert ran.status == 0, ran.out + ran.err
    off = X.copy()
    off[1, 2, 3] *= 1.001
    project(name, FORMS[name](off).encode())
    ran = cli("compare", name, "expected.npy")
    assert ran.status == 1
    assert "at [1, 2, 3]" in ran.out


def test_trtexec_writes_nan_and_inf_as_c_does(cli, project):
    special = np.where(X > 1, np.nan, np.where(X < -1, -np.inf, X))
    np.savez("expected.npz", y=special)
    project("out.json", trtexec(special).replace("nan", "-nan"))
    assert cli("compare", "out.json", "expected.npz").status == 0


@pytest.mark.parametrize(
    ("text", "status", "said"),
    [
        (rows(X, "{:.2f}"), 3, "2 decimals are too few"),
        (rows(X, "{:.3e}"), 3, "4 digits are too few"),
        (rows(X, "{:.3g}"), 3, "3 digits are too few"),
        (rows(X * 1.01, "{:.3e}"), 1, "outside the tolerance"),
        ("1.234,05\n2.000,5", 2, "some commas are inside numbers"),
        ('""\n0.5', 2, "line 1 has ''"),
        (",0,1\n0,0.5,0.25\n", 2, "looks like an index"),
        ("[0.5 0.25 ... 0.125]", 2, "line 1 has '...'"),
        ("1.#QNAN, 2.0", 2, "'1.#QNAN'"),
        (rows(X) + "0.5", 1, "shape (25,)"),
    ],
)
def test_text_that_cannot_show_a_pass_says_why(cli, project, text, status, said):
    np.save("expected.npy", X)
    ran = cli("compare", project("a.csv", text), "expected.npy")
    assert ran.status == status
    assert said in ran.out + ran.err


def test_folders_pair_their_files_and_show_the_first_wrong_layer_first(cli, project):
    for layer in range(1, 12):
        project(f"board/layer{layer}.txt", rows(X * (1.1 if layer in (2, 10) else 1)))
        np.save(project(f"host/layer{layer}.npy", b""), X)
    project("host/.DS_Store", "x")
    ran = cli("compare", "board", "host")
    assert [name for name, check in ran.checks.items() if check["verdict"] != "pass"] == ["layer2", "layer10"]
    project("host/layer12.txt", "1")
    assert "board has no such output" in cli("compare", "board", "host").out
    assert "is an input" in cli("compare", "board", "host", "--json", "host/layer12.txt").err


def test_agreeing_on_nothing_is_no_pass_and_nothing_in_a_file_is_ignored(cli, project):
    for values in (np.full(3, np.nan), np.full(3, np.inf), np.zeros(0)):
        np.save("a.npy", values)
        assert cli("compare", "a.npy", "a.npy").status == 3
    with open("twice.npy", "wb") as file:
        np.save(file, X)
        np.save(file, X)
    assert "np.save is called twice" in cli("compare", "twice.npy", "twice.npy").err


def test_a_typed_tolerance_applies_to_integers(cli):
    np.save("a.npy", [2**60 + 1])
    np.save("b.npy", [2**60 + 3])
    statuses = [cli("compare", "a.npy", "b.npy", *words).status for words in ([], ["--atol", 1], ["--atol", 2])]
    assert statuses == [1, 1, 0]


def test_commas_that_may_be_decimal_marks_are_read_by_the_number_of_values(cli, project):
    project("a.csv", "1,5\n2,25\n")
    np.save("column.npy", np.float32([1.5, 2.25]))
    np.save("pairs.npy", [[1, 5], [2, 25]])
    assert cli("compare", "a.csv", "column.npy").status == 0
    assert cli("compare", "pairs.npy", "a.csv").status == 0
    assert "give --shape 2 or 2x2" in cli("compare", "a.csv", "a.csv").err
    assert cli("compare", "a.csv", "a.csv", "--shape", "2x2").status == 0
    assert cli("compare", project("b.csv", "1,05\n2,25\n"), "a.csv").status == 1


def test_decimals_that_are_enough_for_large_values_pass_no_small_ones(cli, project):
    values = np.concatenate([100 * X.ravel(), 1e-8 * X.ravel(), 100 * X.ravel()])
    np.save("expected.npy", values.reshape(-1, 4))
    assert cli("compare", project("a.txt", rows(values, "{:f}")), "expected.npy").status == 3


def test_a_linked_folder_is_compared_and_a_circle_of_links_ends(cli, project, tmp_path):
    for side, values in (("a", X), ("b", -X)):
        np.save(project(f"{side}/input.npy", b""), X)
        np.save(project(f"real-{side}/y.npy", b""), values)
        (tmp_path / side / "layers").symlink_to(tmp_path / f"real-{side}")
        (tmp_path / side / "again").symlink_to(tmp_path / side)
    ran = cli("compare", "a", "b")
    assert {name: check["verdict"] for name, check in ran.checks.items()} == {"input": "pass", "layers/y": "mismatch"}
