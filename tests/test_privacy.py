from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treepolicy.privacy import is_withheld, redact, redact_command

HIDDEN = "s3cr3t0123456789abcdef"


@pytest.mark.parametrize(
    "value",
    [
        {"api_token": HIDDEN},
        {"apiKey": HIDDEN},
        {"DB-PASSWORD": HIDDEN},
        {"key": HIDDEN},
        {"login": {"user": "a", "passwd": [HIDDEN]}},
        {"headers": [{"X-Thing": f"Bearer {HIDDEN}"}]},
        {"model": f"hf_{HIDDEN}"},
        f"postgres://me:{HIDDEN}@db/plant",
        f"https://plant/data?site=1&token={HIDDEN}&unit=C",
        f"token:first,{HIDDEN}",
        f'vary password: "first", "a:{HIDDEN}"',
        f'Login: {{"token": ["first", "{HIDDEN}"]}}',
        f"Login: {{auth: {{user: me, code: {HIDDEN}}}}}",
        f"Server=plant;Pwd={HIDDEN};",
        f'wrappers.Login: {{"secret": "a, {HIDDEN}"}}',
        f"/home/{HIDDEN}/my data/plant.py:Plant",
        {"files": [Path("/home", HIDDEN, "a.csv")]},
        rf"C:\Users\{HIDDEN}\a.csv",
        rf"\\server\{HIDDEN}\a.csv",
        f"Cannot read /home/{HIDDEN}/a.csv today",
    ],
)
def test_secrets_and_folders_are_withheld(value):
    stored = redact(value)
    assert HIDDEN not in repr(stored) and is_withheld(stored) and redact(stored) == stored


@pytest.mark.parametrize(
    "value",
    [
        {"max_tokens": 5, "key": "red", "obs_key": "observation_vector", "use_auth": False},
        {"bypass": 0.3, "sigma": 2, "separator": "/", "data": "../logs/a.csv", "token": None},
        "ALE/Pong-v5",
        "plants.auth:Factory",
        "https://example.org/a/b",
        "when token == 1 and flow / 2 > a/b then action == open",
    ],
)
def test_ordinary_arguments_stay(value):
    assert redact(value) == value and not is_withheld(value)


@pytest.mark.parametrize("rest", [", n: 2}", ', "n": 2}', ",n=2"])
def test_a_secret_ends_before_the_next_name(rest):
    assert redact(f"Login: {{token: a, b{rest}") == f"Login: {{token: <secret>{rest}"


def test_a_path_in_the_working_folder_still_leads_to_its_file():
    assert redact({"data": Path("logs/a.csv").absolute()}) == {"data": "logs/a.csv"}


def test_a_recorded_command_is_cleaned_word_by_word():
    command = f"treepolicy train --env '/a b/p.py:P' --env-kwargs token:{HIDDEN} n:3"
    expected = "treepolicy train --env '<folder>/p.py:P' --env-kwargs 'token:<secret>' n:3"
    assert redact_command(command) == expected
    assert redact_command('treepolicy fit "a b.csv"') == 'treepolicy fit "a b.csv"'


@given(st.lists(st.sampled_from([*":=/, \"'{}&@", "token", "home", "://", "a"])).map("".join))
def test_redacting_twice_changes_nothing_more(text):
    assert redact(redact(text)) == redact(text)
