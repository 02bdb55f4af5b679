import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treepolicy.documents import format_yaml, parse_yaml, read_yaml
from treepolicy.errors import InputError

TEXT = "n_timesteps: 1e5\nname: café\nswitch: on\nlayers: [064, 1_000]\n"
MEANT = {"n_timesteps": 100_000, "name": "café", "switch": "on", "layers": [64, 1000]}


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode(),
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace(": ", ":\t").encode(),
        TEXT.replace(" ", "\xa0").encode(),
        TEXT.encode("utf-16"),
    ],
)
def test_a_file_reads_as_meant_however_it_was_saved(saved, tmp_path):
    (tmp_path / "recipe.yaml").write_bytes(saved)
    assert read_yaml("recipe.yaml") == MEANT


def test_a_list_indented_with_tabs():
    text = "features:\n\t- name: heat\n\t\tunit: K\n"
    assert parse_yaml(text, source="test") == {"features": [{"name": "heat", "unit": "K"}]}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\nb: [", "line 2"),
        ("depth: 1\ndepth: 2", "'depth' appears twice"),
        ("[" * 5000, "^recipe.yaml is nested deeper"),
        (BOMB, "more than the limit"),
        ("a: &a [*a]", "more than the limit"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("a: !!int x", "^recipe.yaml has a value that does not fit its type.*'x'"),
        ("a: !!bool x", "does not fit its type"),
        ("a: !!set [1]", "does not fit its type"),
    ],
    ids=["unclosed", "repeated", "deep", "aliases", "recursive", "code", "int", "bool", "set"],
)
def test_bad_yaml_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_yaml(text, source="recipe.yaml")


TRICKY = st.sampled_from(["1e5", "on", "007", "null", "1_0", "2026-01-01", "a\tb", ".5"])


@pytest.mark.slow
@given(st.dictionaries(TRICKY, TRICKY | st.text() | st.integers() | st.floats(allow_nan=False)))
def test_what_is_written_reads_back(data):
    assert parse_yaml(format_yaml(data), source="test") == data
