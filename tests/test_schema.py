"""An editor that reads the JSON Schema accepts the example policies and marks mistakes."""

import json
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

REPOSITORY = Path(__file__).resolve().parents[1]
EDITOR = Draft7Validator(json.loads((REPOSITORY / "pegel.schema.json").read_text()))


def marks(policy: str) -> list[str]:
    return [f"{error.json_path}: {error.message}" for error in EDITOR.iter_errors(tomllib.loads(policy))]


@pytest.mark.parametrize("contract", ["buckets", "plans", "layers"])
def test_a_contract_has_no_marks(contract: str) -> None:
    assert marks((REPOSITORY / "examples/contracts" / f"{contract}.toml").read_text()) == []


def test_the_policies_of_the_manual_have_no_marks() -> None:
    pages = [page.read_text() for page in (REPOSITORY / "docs").glob("*.md")]
    policies = [block.split("```")[0] for page in pages for block in page.split("```toml\n")[1:]]
    assert policies
    assert [mark for policy in policies for mark in marks(policy)] == []


@pytest.mark.parametrize(
    "policy", ["limit.a.requests = 1", "limits.a.requets = 1", "limits.a.shadow = 'yes'"]
)
def test_a_mistake_is_marked(policy: str) -> None:
    assert len(marks(policy)) == 1
