import pytest

from retigon_node.errors import ConfigError
from retigon_node.settings.load import load_settings

PACS = 'name = "pacs", ae_title = "PACS", host = "127.0.0.1", port = 104'


@pytest.fixture
def load(tmp_path):
    def written(text, encoding="utf-8"):
        (tmp_path / "retigon.toml").write_text(f'data_dir = "data"\r\n{text}', encoding)
        return load_settings(tmp_path / "retigon.toml")

    return written


def test_paths_start_at_the_file_and_a_byte_order_mark_is_harmless(load, tmp_path):
    assert load("", "utf-8-sig").data_dir == tmp_path / "data"


def test_a_variable_overrides_one_key_and_leaves_its_neighbours(load, monkeypatch):
    monkeypatch.setenv("RETIGON_LISTENER__PORT", "104")
    monkeypatch.setenv("RETIGON_SENDERS", '[{"ae_title": "A", "host": "10.0.0.0/8"}]')
    settings = load('[listener]\nport = 1\nae_title = "OWN"')
    assert (settings.listener.port, settings.listener.ae_title, settings.senders[0].ae_title) == (
        104,
        "OWN",
        "A",
    )


def test_a_misspelt_variable_is_named(load, monkeypatch):
    monkeypatch.setenv("RETIGON_LISTENER_PORT", "104")
    with pytest.raises(ConfigError, match="RETIGON_LISTENER_PORT"):
        load("")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[listener]\nprot = 1", r"listener\.prot: unknown key"),
        ("[listener]\nport = 70000", r"listener\.port"),
        ('[listener]\nae_title = "SEVENTEEN_LETTERS"', "1 to 16"),
        ('[web]\nhost = "0.0.0.0"', r"set web\.tls"),
        ('senders = [{ae_title = "A"}]', r"senders\[1\]\.host: this key is required"),
        ('senders = [{ae_title = "A", host = "10.0.0.300"}]', r"senders\[1\]\.host"),
        ('destinations = [{name = "a", port = 1}]', r"destinations\[1\]\.ae_title: this key is required"),
        (f"destinations = [{{{PACS}}}, {{{PACS}}}]", "a name of its own"),
        (f'destinations = [{{{PACS}, send = ["seg"]}}]', r"send\[1\]"),
        ("cameras = [{shadow = true}]", "station, model and serial"),
        ('cameras = [{station = " ", shadow = true}]', r"cameras\[1\]\.station: .* not spaces"),
        ("cameras = [{serial = 1234}]", "serial: it must be in quotes"),
        ("[listener]\nshadow = true", r"listener\.shadow: unknown key here; .* above the first \[heading\]"),
        ('[listener]\nhost = "0.0.0.0/0"', r"listener\.host: .* not a range"),
        ('[web]\nproxies = ["proxy.example"]', r"web\.proxies\[1\]: .* not a name"),
        ('[destinations]\nname = "a"', r"destinations: .* \[\[double\]\] heading"),
        (f'destinations = [{{{PACS}, send = "sr"}}]', "send: it must be a list"),
        (f"destinations = [{{{PACS}, tls = true}}]", "tls: it must be a table"),
        (f'destinations = [{{{PACS}, tls = {{key = "a"}}}}]', "tls: a key needs its certificate"),
        (f"destinations = [{{{PACS}, pdf = true}}]", 'pdf: unknown key for protocol = "dicom"'),
        (f"destinations = [{{{PACS.replace('.1', '.1:104')}}}]", "host: .* no scheme or port"),
        ('destinations = [{name = "a", url = "pacs.example/dw"}]', "url: it must be an http:// or https://"),
        ('senders = [{ae_title = "A", host = "::1", token = "short"}]', "token: .* at least 16 characters$"),
        (f'institution = "{"x" * 65}"', "institution: .* 1 to 64 characters"),
        ("shadow = yes", "not valid TOML.*line 2"),
    ],
)
def test_a_mistake_is_named(load, text, cause):
    with pytest.raises(ConfigError, match=cause):
        load(text)
