"""The manual against the product."""

import ast
import dataclasses
import re

import pytest
from helpers import ROOT

import cnn_jax
from cnn_jax.cli.commands import COMMANDS
from cnn_jax.models import MODELS
from cnn_jax.settings import Settings, flatten

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text()


def rows(name):
    lines = [line for line in page(name).splitlines() if line.startswith("| `")]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def test_every_config_key_is_there_with_its_default():
    documented = {key.strip("`"): ast.literal_eval(value.strip("`")) for key, value, _ in rows("config.md")}
    assert documented == flatten(dataclasses.asdict(Settings()))


def test_every_model_is_there_with_its_parameter_count():
    listed = []
    for names, _, _, count, sizes in rows("models.md"):
        listed += (names := re.findall(r"\w+", names))
        *shape, classes = map(int, re.findall(r"\d+", sizes))
        summary = cnn_jax.summary({"model": {"name": names[0]}}, input_shape=shape, num_classes=classes)
        assert f"{summary.parameters:,}" == count, names[0]
    assert sorted(listed) == sorted(MODELS)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_is_there(name):
    section = page("commands.md").partition(f"## {name}\n")[2].partition("\n## ")[0]
    assert section
    assert [flag for flag in COMMANDS[name].flags if f"--{flag}" not in section] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
        file = path.parent / (target or path.name)
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def run_page(name):
    names = {"__name__": __name__}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page(name), re.DOTALL)), names)
    return names


def test_the_page_on_explaining_runs_and_names_every_function(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_page("explain.md")["cams"].shape == (3, 28, 28)
    assert [
        name for name in cnn_jax.interpret.__all__ if name.islower() and name not in page("explain.md")
    ] == []


def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_page("python.md")
    assert names["maps"].shape == (5, 28, 28, 32)
    assert names["probe"].results["test"]["accuracy"] > 0.9
    assert names["model"].evaluate()["accuracy"] > 0.8
