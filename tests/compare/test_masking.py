import shlex
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalebench.settings import masking
from scalebench.settings.masking import masked_options, masked_text, masked_words
from scalebench.store.masked_log import MaskedLog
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
        "--mistral-key hunter2X9",
        "trainer.logger.comet.key=hunter2",
        "--token-to-push hunter2 --gitlab_pat=hunter2 --db_pw hunter2",
        "--cfg-options epochs 3 access_key hunter2 password hunter2",
        "--env NPM_TOKEN_WRITE=hunter2",
        """--json "{'credentials': {'a': ['hunter2'], 'b': 'hunter2'}, 'lr': 1}" """,
        """--json '{"db": {"passwd" :\t"my hunter2"}}'""",
        r"""--json '{"inner": "{\"token\": \"hunter2\"}"}'""",
        "-H 'Authorization: Custom hunter2' -H 'X-Api-Key: hunter2' -H 'Cookie: a=1; b=hunter2'",
        "--broker amqp://:hunter2/hunter2@host:5672/0 --db postgres://me:a@hunter2@host/db",
        "--sentry https://hunter2@host/7 --dsn 'me:hunter2@tcp(host)/db'",
        "--url 'https://host/a?X-Amz-Signature=hunter2&sig=hunter2&jwt=hunter2'",
        "--store 'AccountName=a;AccountKey=hunter2==;Suffix=b' --odbc 'Uid=me;Pwd=hunter2;'",
        "--anything eyJhunter2hunter2hunter2.e30.hunter2",
        "--anything Zq8hunter2K3vB7nM1xC5tR9wL2pY6",
        "--notify https://chat.example/api/webhooks/1/hunter2",
        "--wandbkey hunter2 --WANDBAPIKEY hunter2 --githubtoken hunter2 --dbpass hunter2",
        "loggers[0].api_key=hunter2 --wandb_key hunter2.abc --api-keys hunter2 hunter2",
        "--proxy me:hunter2@192.0.2.1:80 --db jdbc:oracle:thin:me/hunter2@db --login me:hunter2",
        "--url https://host/a?next=https%3A%2F%2Fme%3Ahunter2%40host%2F&q=1%26token%3Dhunter2",
        "--url https://host/a?code=hunter2hunter2hunter2== --webhook_url https://host/hunter2",
        """--env '[{"name": "API_KEY", "value": "hunter2"}]' -H 'X-Auth: Token hunter2'""",
        """--headers '[["Authorization", "Token hunter2"]]'""",
        "sh -c 'curl -u me:hunter2 host; aws configure set secret_key Xhunter2/hunter2Y'",
    ],
)
def test_secrets_are_masked(command):
    assert "hunter2" not in " ".join(masked_words(shlex.split(command)))


@pytest.mark.parametrize(
    "command",
    [
        "--tokenizer bert --max-tokens 512 --pad_token x --key-dim 8 --use-auth-token --lr 1",
        "--eos_token </s> --bos_token=<s> --cls-token [CLS] num_token=1024 --token 50256",
        "--label-key category --caption_key text --metric-key Top1 data.sort_key=length",
        "--token-file secrets/hub.txt --token_type_ids 2 --tokens-per-batch 4096 --passes two",
        "--pip git+https://host/a/b@main --from ssh://git@host/a --url http://host:80/a@b",
        "--revision 0123456789abcdef0123456789abcdef01234567 --path /data/set --patience 3",
        "--model TheOrg/Llama-2-7B-Chat-GPTQ-Int4 --arch EfficientNetV2B0FeatureExtractor",
        "--monitor-key val/loss --keypoints 17 --auth false --signal SIGUSR1 --author me",
        "--token-mixer attention --moe-token-drop-policy probs --token_batch 4k --key Image",
        "--cond_stage_key LR_image --first_token CLS --forward_pass fused --secret_bits 48",
        "--data abfss://container@account/set --name sk-learn-baseline-experiment-1",
    ],
)
def test_settings_that_only_sound_like_secrets_stay(command):
    assert masked_words(command.split()) == tuple(command.split())


def test_options_are_judged_by_name_and_value():
    kept = {"passes": "2", "num_token": "1024", "eos_token": "end", "key": "image"}
    hidden = {"token": "x", "password": "1234"}
    assert masked_options(kept | hidden) == kept | dict.fromkeys(hidden, "***")


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'WORLD_SIZE'",
        "--set takes KEY=VALUE",
        "Missing key: lr, in full_key: model.optimizer",
        "SyntaxError: unexpected token: end",
        "step 10 | tokens/s: 51,200 | ms/token: 0.25 | forward pass: 31.5 ms",
        r"ms/token: (?P<step_ms>[\d.]+)",
    ],
)
def test_ordinary_messages_stay(text):
    assert masked_text(text) == text


def test_a_secret_that_was_given_is_hidden_wherever_it_is_repeated(monkeypatch):
    monkeypatch.setattr(masking, "_remembered", set())
    monkeypatch.setenv("HUB_TOKEN", "from-the-shell")
    command = ["--password", "pw-first", "redis://me:pw%2Dsecond@host", "--token", "train"]
    masking.remember(command, {"auth": '{"user": "pw-third"}'})
    said = "Cannot train: pw-first, pw-second, pw-third and from-the-shell were refused"
    assert masked_text(said) == "Cannot train: ***, ***, *** and *** were refused"


@given(
    st.lists(st.sampled_from(["--token", "a=b", "key=", "://a:b@c", "-x"]) | st.text(max_size=9))
)
def test_masking_again_changes_nothing(words):
    assert masked_words(masked_words(words)) == masked_words(words)


LEAKY = """import sys
print("given", sys.argv[2], "and", sys.argv[4].split(":")[2].split("@")[0], flush=True)
raise RuntimeError(f"{sys.argv[2]!r} was refused by {sys.argv[4]}")
"""


@pytest.mark.parametrize("how", [[], ["--from-log"]])
def test_what_a_job_prints_or_raises_is_masked_everywhere(cli, tmp_path, how):
    (tmp_path / "leaky.py").write_text(LEAKY)
    words = ["leaky.py", "--upload-key", "hunter2-a", "--db", "mysql://me:hunter2-b@host/db"]
    flags = ["--gpus", 1, "--device", "cpu", "--out", "run", *how]
    done = cli("run", *flags, "--", sys.executable, *words)
    assert done.code == 1 and "'***' was refused by mysql://***@host/db" in done.said
    assert cli("report", "run", "--html", "run/page.html").code == 0
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("run/**/*.*"))
    assert b"given *** and ***" in stored
    assert b"hunter2" not in stored and "hunter2" not in done.said


def test_a_secret_that_comes_in_two_pieces_is_masked(tmp_path):
    log = MaskedLog(tmp_path / "log")
    for piece in (b"\xff password=hun", b"ter2\nlast line, token=hunter2"):
        log.write(piece)
    log.flush()
    assert (tmp_path / "log").read_bytes() == b"\xff password=***\nlast line, token=***"


def test_a_workload_gets_its_secret_and_the_run_does_not_keep_it(sweep, tmp_path):
    (tmp_path / "mine.py").write_text(
        f"import runpy\ndef workload(ctx):\n  assert ctx.options.pop('api_key') == 'hunt' + 'er2'\n"
        f"  return runpy.run_path({str(PLANTED)!r})['workload'](ctx)\n"
    )
    report = sweep(tmp_path / "mine.py", gpus=1, explain=False, options={"api_key": "hunter2"})
    assert report.status == "ok" and "hunter2" not in str(report.to_dict())
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*.json*"))
