"""`opdiff diff`, and the HTML page in a real browser."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote

import onnx_text
import pytest
import tiny_models
from saved_runs import check, save

NASTY = "</script><img src=x onerror=document.title=1> [a](http://x.invalid) `|` @all"


A = "gelu/a/float32/torch"


def wrong(**fields):
    return check(A, "mismatch", symptoms=["value"], **fields)


@pytest.mark.parametrize(
    ("old", "new", "kind", "status"),
    [
        (check(A), check(A, "mismatch"), "new failures", 1),
        (check(A), check(A, "mismatch", known_issue="k"), "new failures", 1),
        (check(A, "mismatch", symptoms=["value"]), check(A, "mismatch", symptoms=["nan"]), "new failures", 1),
        (check(A, "unsupported"), check(A, "crash"), "new failures", 1),
        (check(A), check(A, "unsupported"), "no longer run", 1),
        (check(A), None, "no longer run", 1),
        (check(A, "error"), check(A), "fixed", 0),
        (check(A), check(A, precision="float16"), "changed placement or precision", 0),
        (check(A), check(A, device="gpu"), "changed placement or precision", 0),
        (check(A, max_error=1e-7, used=0.1), check(A, max_error=5e-7, used=0.5), "error grew, and still passes", 0),
        (check(A, max_error=1e-7, used=0.1), check(A, max_error=1e-7, used=0.5), None, 0),
        (check(A, "mismatch", known_issue="k"), check(A, "mismatch"), None, 0),
        (wrong(used=3, mismatched=2), wrong(used=30, mismatched=2), "failures that grew", 1),
        (wrong(used=3, mismatched=2), wrong(used=3, mismatched=5), "failures that grew", 1),
        (wrong(used=3, mismatched=2), wrong(used=30, mismatched=5, seed=1), None, 0),
        (wrong(patterns=["factor:1"]), wrong(patterns=["zeros"], seed=1), "failures that grew", 1),
        (wrong(), wrong(patterns=["zeros"]), None, 0),
        (wrong(used=30, mismatched=5), wrong(used=3, mismatched=2), None, 0),
        (check(A, "error", message="out of range"), check(A, "error", message="not a tensor"), "failures that grew", 1),
    ],
)
def test_diff_names_each_kind_of_change(cli, old, new, kind, status):
    other = check("gelu/b/float32/torch")
    ran = cli("diff", save("old.json", other, old), save("new.json", other, *filter(None, [new])))
    assert [change["kind"] for change in ran.data["changes"]] == ([kind] if kind else [])
    assert ran.status == status, ran.out


def test_diff_shows_versions_and_its_markdown_stays_text(cli):
    from markdown_it import MarkdownIt

    new = check(A, "error", message=NASTY, versions={"runtime": "2.0"})
    ran = cli("diff", save("old.json", check(A)), save("new.json", new), "--markdown", "summary.md")
    assert "runtime (torch): 1.0 -> 2.0" in ran.out
    page = MarkdownIt("commonmark").enable("table").render(Path("summary.md").read_text())
    assert set(re.findall(r"<(\w+)", page)) == {"h2", "h3", "table", "thead", "tbody", "tr", "th", "td", "span"}
    assert page.count("<td>") == 5


def test_diff_compares_two_backends_and_adds_to_a_step_summary(cli, project):
    run = save("run.json", check(A), check("gelu/a/float32/npu", "mismatch"))
    summary = project("summary.md", "An earlier step")
    ran = cli("diff", run, run, "-b", "torch", "-b", "npu", "--markdown", summary)
    assert [(change["kind"], change["id"]) for change in ran.data["changes"]] == [
        ("new failures", "gelu/a/float32/npu")
    ]
    assert summary.read_text().startswith("An earlier step\n## opdiff: REGRESSION")
    assert "unknown backend 'gpu'" in cli("diff", run, run, "-b", "torch", "-b", "gpu").err


def test_results_are_strict_json_and_a_failed_write_keeps_the_old_file(cli, double_case, monkeypatch):
    double_case("double.onnx(lambda op, x: op.Div(op.Log(x), 0.0))")
    words = ("run", "double", "-b", "onnxruntime", "-d", "float32")
    assert {"nan", "inf"} <= {symptom for one in cli(*words).checks.values() for symptom in one["symptoms"]}
    Path("kept.json").write_text("old")

    def full_disk(value):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("opdiff.reports.json_file.dumps", full_disk)
    assert "No space left" in cli(*words, "--json", "kept.json").err
    assert Path("kept.json").read_text() == "old"
    assert list(Path().glob(".*tmp")) == []


@pytest.fixture
def browser(tmp_path):
    """Opens the page in a frame, runs a script on it, and gives what that returns."""
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not installed")

    def run(page, script):
        driver = tmp_path / "driver.html"
        driver.write_text(
            f"<iframe src={page} width=1400 height=900></iframe><pre id=out></pre><script>onload = () => {{"
            "const d = frames[0].document, all = (q) => [...d.querySelectorAll(q)];"
            "const pick = (id, value) => { d.getElementById(id).value = value; d.getElementById(id).dispatchEvent(new Event('input')) };"
            f"out.textContent = encodeURIComponent(JSON.stringify((() => {{ {script} }})())) }}</script>"
        )
        flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
        flags += " --disable-component-update --allow-file-access-from-files --no-proxy-server --dump-dom"
        sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
        command = [
            chromium,
            *flags.split(),
            *sandbox,
            "--host-resolver-rules=MAP * ~NOTFOUND",
            f"--user-data-dir={tmp_path / 'profile'}",
        ]
        dom = subprocess.run([*command, driver.as_uri()], capture_output=True, text=True, check=True).stdout
        return json.loads(unquote(re.search(r'<pre id="out">(.*?)</pre>', dom)[1]))

    return run


def test_the_page_shows_a_failure_with_its_plot_map_and_command(cli, browser, double_case):
    double_case("double.onnx(lambda op, x: op.Mul(x, 3.0))")
    cli("run", "double", "relu/*.normal", "-b", "onnxruntime", "--json", "saved.json")
    cli("report", "saved.json", "--html", "page.html")
    seen = browser(
        "page.html",
        """const before = all('td button').map((b) => b.textContent), text = d.querySelector('details').textContent;
        const drawn = [all('details .band').length, all('details .map rect').length];
        pick('dtype', 'float16'); pick('verdict', 'pass');
        return {before, text, drawn, after: all('tbody th').map((th) => th.textContent), loaded: frames[0].performance.getEntriesByType('resource')}""",
    )
    assert seen["before"] == ["✖ 6 fail", "✔ 3 · 0%"]
    assert "the exact value times 1.5" in seen["text"]
    assert "opdiff explain double/v.normal/float32/onnxruntime" in seen["text"]
    assert (seen["drawn"], seen["after"], seen["loaded"]) == ([1, 5], ["relu"], [])


def test_the_page_shows_both_texts_with_each_token_shaded(cli, browser, project):
    tiny_models.save("causal", "reference")
    project("prompts.txt", "Once upon a time")
    words = ("--prompts", "prompts.txt", "-d", "bfloat16", "--candidate-set", "repetition_penalty=5")
    saved = cli("generate", "reference", *words).data
    (prompt,) = saved["generation"]["prompts"]
    prompt["candidate_pieces"][0]["text"] = NASTY
    cli("report", project("saved.json", json.dumps(saved)), "--html", "page.html")
    reference, candidate = browser(
        "page.html",
        """const looks = (span) => [span.textContent, span.className, frames[0].getComputedStyle(span).backgroundColor];
        return all('#pairs td').map((cell) => [...cell.children].map(looks))""",
    )
    assert len(candidate) == prompt["steps"]
    assert candidate[0][0].replace("↵", "") == NASTY
    assert "split" in candidate[prompt["split"]["step"]][1]
    assert any("over" in classes for _, classes, _ in candidate)
    assert reference[-1][1] == "alone"
    assert len({shade for _, _, shade in candidate}) > 5


@pytest.mark.slow
def test_the_page_keeps_names_as_text_and_stays_small_with_20000_checks(cli, browser):
    many = [check(f"op{n % 100}/v{n}/float32/backend{n % 7}", "mismatch" if n % 3 else "pass") for n in range(20000)]
    hostile = {**check(A, "error", message=NASTY), "id": NASTY, "op": NASTY, "backend": NASTY, "dtype": "<!--<script>"}
    cli("report", save("saved.json", hostile, *many), "--html", "page.html")
    seen = browser(
        "page.html",
        """const found = {title: d.title, images: all('img').length, op: all('tbody th')[0].textContent, nodes: all('*').length};
        all('td button')[5].click();
        return {...found, chosen: d.getElementById('chosen').textContent}""",
    )
    assert (seen["title"], seen["images"], seen["op"]) == ("opdiff report", 0, NASTY)
    assert seen["nodes"] < 5000
    assert re.match(r"\d\d checks of op0 on backend", seen["chosen"])


def test_the_page_opens_on_its_findings_and_each_leads_to_its_own_checks(cli, browser):
    errors = [check(f"op{n}/v.normal/float32/gpu", "error", message=f"no kernel for 'op{n}'") for n in range(50)]
    run = save("saved.json", *errors, check("softmax/v.normal/float32/gpu", "mismatch", symptoms=["value"]))
    cli("report", run, "--html", "page.html")
    seen = browser(
        "page.html",
        """const titles = all('.finding b').map((b) => b.textContent);
        all('.finding')[0].click();
        return {titles, ops: all('#ranked li:first-child tbody th').map((th) => th.textContent)}""",
    )
    assert seen["titles"][0] == "softmax: wrong values"
    assert len(seen["titles"]) == 2
    assert seen["ops"] == ["softmax"]


def test_the_page_plots_a_models_error_along_its_depth_and_marks_the_culprit(cli, browser):
    onnx_text.save("g (float[4, 8] x) => (float[4, 8] y) { a = Exp(x) b = Sqrt(a) y = Neg(b) }", "original.onnx")
    onnx_text.save("g (float[4, 8] x) => (float[4, 8] y) { a = Exp(x) b = Tanh(a) y = Neg(b) }", "model.onnx")
    cli("model", "model.onnx", "--reference", "original.onnx", "--html", "page.html")
    seen = browser(
        "page.html",
        """const line = d.querySelector('#graph .distance').getAttribute('d').slice(1).split('L');
        return {heights: line.map((point) => +point.split(' ')[1]), marks: all('#graph .culprit').length}""",
    )
    assert seen["marks"] == 1
    assert seen["heights"][0] > seen["heights"][1] + 100
