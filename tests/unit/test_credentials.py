import pytest

from orchestrator.credentials import masked
from orchestrator.wire.mask import Mask
from orchestrator.wire.messages import BuildRequest, Environment, Source


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('cc -DLICENSE_KEY=\\"abc\\" -DX=1 -c a.c', "cc -DLICENSE_KEY=*** -DX=1 -c a.c"),
        ("cmake -DAPI_TOKEN:STRING=abc ..", "cmake -DAPI_TOKEN:STRING=*** .."),
        ("CFLAGS=-DPASSWORD=abc -O2", "CFLAGS=-DPASSWORD=*** -O2"),
        ("upload --auth-token='a b' x", "upload --auth-token=*** x"),
        ("x @ https://me:p@ss@host/x.whl", "x @ https://***@host/x.whl"),
        ("git+https://abc@host/x", "git+https://***@host/x"),
        ("https://host/x?v=1&sig=abc&w=2", "https://host/x?v=1&sig=***&w=2"),
        ("Authorization: Bearer abcdefgh1", "Authorization: Bearer ***"),
        (
            "'https://h/x?token=abc' is not a package's name",
            "'https://h/x?token=***' is not a package's name",
        ),
        ("https://h/x?token=abc, build", "https://h/x?token=***, build"),
        (r'cc -DKEY="\"a b\"" -c', "cc -DKEY=*** -c"),
        ("ghp_" + "A1" * 18, "***"),
    ],
)
def test_what_shows_itself_to_be_a_credential_is_masked(text, shown):
    assert (masked(text), masked(shown)) == (shown, shown)


@pytest.mark.parametrize(
    "text",
    [
        "-DUSE_AUTH=ON -DMAX_TOKEN_LENGTH=64 -DTOKENIZER=bpe -DKEY_FILE=/etc/a -fpass-plugin=a.so",
        "-DKEY_SIZE=4096 -DSESSION_MAX=100000 -DSIG_TYPE=int -DAUTH_BACKEND=openssl",
        "sorted(names, key=len)",
        "ssh://git@host/x https://host/a@b",
        "hf_transfer_with_a_long_name.cc",
    ],
)
def test_ordinary_text_stays(text):
    assert masked(text) == text


def test_a_requests_values_are_masked_under_any_name_and_through_escapes():
    environment = Environment({"DEPLOY_TOKEN": "from-the-shell", "MODE": "release"})
    more = {"defines": {"KEY": "pa$s word"}, "requires": ("x @ https://me:hunter%32@h/x",)}
    mask = Mask(request := BuildRequest("", "", "", Source(""), environment, **more))
    assert mask("-DV=pa\\$$s\\ word from-the-shell hunter2 release") == "-DV=*** *** *** release"
    assert not [word for word in ("word", "shell", "hunter") if word in repr(mask.request(request))]


def test_each_part_of_a_value_that_cmake_splits_is_masked():
    mask = Mask(BuildRequest("", "", "", Source(""), Environment(), defines={"TOKEN": "first-half;the-rest"}))
    assert mask("-DT=first-half -Dthe-rest") == "-DT=*** -D***"
