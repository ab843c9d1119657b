import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalebench.settings.masking import masked_options, masked_words
from tests.support import PLANTED


@pytest.mark.parametrize(
    "command",
    [
        "--token hunter2",
        "--hf_token=hunter2",
        "--db-password 'hunter2 too'",
        "env WANDB_API_KEY=hunter2 AWS_SECRET_ACCESS_KEY=hunter2",
        "+logger.authToken=hunter2",
        "--data https://me:hunter2@host/set?x=1&token=hunter2",
        "sh -c 'PGPASSWORD=hunter2 train --secret hunter2 --lr 1'",
        "-H 'Authorization: Bearer hunter2'",
        """--config '{"api_key": "hunter2"}'""",
        "env COMET_KEY=hunter2 train --opts wandb.api_key hunter2",
        "sshpass -p hunter2 curl -u me:hunter2",
        "hf_hunter2hunter2hunter2",
    ],
)
def test_secrets_are_masked(command):
    assert "hunter2" not in " ".join(masked_words(shlex.split(command)))


def test_settings_that_only_sound_like_secrets_stay():
    command = "--tokenizer bert --max-tokens 512 --pad_token x --key-dim 8 --use-auth-token --lr 1"
    assert masked_words(command.split()) == tuple(command.split())
    assert masked_options({"passes": "2", "token": "x"}) == {"passes": "2", "token": "***"}


@given(
    st.lists(st.sampled_from(["--token", "a=b", "key=", "://a:b@c", "-x"]) | st.text(max_size=9))
)
def test_masking_again_changes_nothing(words):
    assert masked_words(masked_words(words)) == masked_words(words)


def test_a_workload_gets_its_secret_and_the_run_does_not_keep_it(sweep, tmp_path):
    (tmp_path / "mine.py").write_text(
        f"import runpy\ndef workload(ctx):\n  assert ctx.options.pop('api_key') == 'hunt' + 'er2'\n"
        f"  return runpy.run_path({str(PLANTED)!r})['workload'](ctx)\n"
    )
    report = sweep(tmp_path / "mine.py", gpus=1, explain=False, options={"api_key": "hunter2"})
    assert report.status == "ok" and "hunter2" not in str(report.to_dict())
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*.json*"))
