"""The manual against the product."""

import re
import tomllib
from pathlib import Path

import pytest
from pydicom.uid import UID
from pynetdicom import sop_class
from typer.main import get_command

from retigon_node import settings
from retigon_node.cli.app import app
from retigon_node.daemon.check import OBJECTS
from retigon_node.daemon.child import listener_services
from retigon_node.dicom.header import RESULT_CLASSES, STORAGE_CLASSES
from retigon_node.dicom.network import TRANSFER_SYNTAXES
from retigon_node.intake import backfill
from retigon_node.records import Kind
from retigon_node.settings.fields import Section

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), ROOT / "models/README.md", *ROOT.glob("docs/*.md")])


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def listed(heading):
    section = page("conformance").partition(f"## {heading}")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (.+?) \| (1\.2\.840[\d.]+) \|", section, re.MULTILINE)
    assert [name for name, _ in rows] == [UID(uid).name for _, uid in rows]
    return {uid for _, uid in rows}


def test_the_conformance_statement_lists_what_the_code_negotiates(node):
    services = listener_services(node.store, node.settings)
    others = {context.abstract_syntax for service in services for context in service.contexts}
    assert listed("Services provided") == {sop_class.Verification, *STORAGE_CLASSES, *RESULT_CLASSES, *others}
    assert listed("Transfer syntaxes") == set(TRANSFER_SYNTAXES)
    made = {uid for kind, (uid, _) in OBJECTS.items() if kind is not Kind.ORIGINAL}
    asked = {
        sop_class.Verification,
        sop_class.StorageCommitmentPushModel,
        backfill.FIND,
        backfill.GET,
        backfill.MOVE,
    }
    assert listed("Services used") == made | asked


def test_every_key_is_documented():
    sections = [Section]
    for section in sections:
        sections += section.__subclasses__()
    code = re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", page("configuration"))))
    assert {key for section in sections for key in section.model_fields} <= set(code)


def test_every_command_is_documented():
    commands = get_command(app).commands
    names = {
        f"{name} {inner}".strip() for name in commands for inner in getattr(commands[name], "commands", [""])
    }
    assert names <= set(re.findall(r"`([a-z ]+)`", page("commands")))


def options_by_command():
    commands = get_command(app).commands
    flat = {
        f"{name} {inner}".strip(): command
        for name, outer in commands.items()
        for inner, command in getattr(outer, "commands", {"": outer}).items()
    }
    return {
        name: {option for one in command.params for option in (*one.opts, *one.secondary_opts)}
        for name, command in flat.items()
    }


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_each_command_that_is_shown_takes_its_options(path):
    known = options_by_command()
    for name, rest in re.findall(rf"(?:`|retigon )({'|'.join(known)}) ([^`#\n]*)", path.read_text()):
        assert set(re.findall(r"--[\w-]+", rest)) <= known[name], f"{name} {rest}"


def test_the_packages_are_described_in_the_order_that_is_enforced():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    depth = {name: row for row, layer in enumerate(contracts[0]["layers"]) for name in layer.split(" | ")}
    table = page("architecture").partition("| In `retigon_node/`")[2].partition("\n\n")[0]
    *layers, _shared = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    rows = [{depth[name] for name in re.findall(r"`(\w+)`", layer)} for layer in layers]
    assert rows == [{row} for row in range(len(rows))]


def test_the_example_configuration_is_valid_and_stays_in_shadow():
    example = re.search(r"```toml\n(.*?)```", page("connect"), re.DOTALL)[1]
    configured = settings.Settings.model_validate(tomllib.loads(example))
    assert (len(configured.destinations), configured.shadow) == (1, True)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
