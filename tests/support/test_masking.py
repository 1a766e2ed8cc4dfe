import html
import random
import re
from urllib.parse import quote

import markupsafe
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opskit import diagnose
from opskit.notify.message import Message
from opskit.sources.normalise import import_error_columns
from opskit.support.errors import InputError
from opskit.support.masking import mask
from opskit.support.tail import LONGEST_LINE_BYTES, tail
from tests.bench.masking import examples, leaked, lost
from tests.diagnosis.test_rules import failed

KEY_LINE = "MIIEhunter2" + "Qx7/" * 13 + "Z"
SECRETS = r"""
password=hunter2
password: hunter2, host: db
password: hunter2 was refused
DB_PASS=hunter2 ./load.sh
x-functions-key: hunter2
kinit etl <<< hunter2
Loads the orders. Login etl / hunter2
PGPASSWORD=a&hunter2 psql
STRIPE_KEY=hunter2
DB_PASSWORD_PROD: hunter2
clientSecret=hunter2;tenant=a
AccountKey=hunter2
Pwd={a;b hunter2};Server=db
odbc_connect=UID%3Detl%3BPWD%3Dhunter2%3B
--conf spark.hadoop.fs.s3a.secret.key=hunter2
load --db-password hunter2
load --client-secret "a hunter2"
load -auth-token hunter2
cannot reach etl:hunter2@warehouse
user:hunter2@proxy.example.com
etl:p@hunter2@10.0.0.5 refused
auth=hunter2
['mysql', '--password', 'hunter2']
mysql -u etl -phunter2 shop
['mysqldump', '-phunter2']
sshpass -p hunter2 ssh host
['sshpass', '-p', 'hunter2']
docker login -u etl -p hunter2
redis-cli -a hunter2
sqlcmd -S db -P hunter2
sqlplus etl/hunter2@db
curl -u bob:hunter2
aws configure set aws_secret_access_key wJal/hunter2
machine db login etl password hunter2
CREATE USER etl PASSWORD 'it''s hunter2'
alter role etl with password 'hunter2'
COPY t FROM 's3://b' SECRET_ACCESS_KEY 'hunter2'
CREATE USER etl IDENTIFIED BY hunter2;
"password" : "hunter2"
{"password": "a\"hunter2"}
{\"password\": \"a\\\"hunter2\"}
{'api_key': b'hunter2'}
{"credentials": {"token": "hunter2"}}
password="cut off in hunter2
<password>hunter2</password>
:password => 'hunter2'
password = f"hunter2"
token = '''hunter2'''
environ["DB_PASSWORD"] = "hunter2"
os.getenv("DB_PASSWORD", "hunter2")
PASSWORD: str = "hunter2"
get(url, auth=("bob", "hunter2"))
https://maps.example.com/v1?key=hunter2&q=1
?se=1&sig=hunter2
&X-Amz-Credential=hunter2
https://hunter2hunter2hunter2@host
postgresql://me:hunter2@db/x
https://me:hun@ter2@host
https://hooks.slack.com/services/T1/B1/hunter2
Cookie: theme=dark; sid=hunter2
{'Set-Cookie': 'sid=hunter2; Path=/'}
{'Authorization': 'Token hunter2hunter2'}
authorization: basic hunter2hunter2==
X-Api-Key: hunter2
bearer hunter2
Authorization: Bearer ter2
Cookie: hunter2
load --key hunter2hunter2
SET PASSWORD FOR etl = 'hunter2'
[{'name': 'DB_PASSWORD', 'value': 'hunter2'}]
eyJhbGciOiJIUzI1NiJ9.eyJhunter2OiIx.c2ln
copy t from 's3://b' access_key_id 'a' secret_access_key 'hunter2'
create secret (type s3, secret 'hunter2')
alter role etl password $$hunter2$$
--conf spark.hadoop.fs.azure.account.key.lake.dfs.core.windows.net=hunter2
[('user', 'etl'), ('password', 'hunter2')]
{'auth': ('bob', 'hunter2')}
Map(user -> etl, password -> hunter2)
<name>fs.s3a.secret.key</name><value>hunter2</value>
<add key="password" value="hunter2"/>
Invalid API Key provided: hunter2
secret key: hunter2
GITHUB_PAT=hunter2
passcode=hunter2
jwt=hunter2
?appid=hunter2
connect etl/hunter2@db
lftp -u etl,hunter2 sftp://host
smbclient -U etl%hunter2 //host/share
ldapsearch -D cn=etl -w hunter2
openssl enc -d -k hunter2
unzip -P hunter2 a.zip
7z x -phunter2 a.7z
echo hunter2 | sudo -S mount
echo "hunter2" | docker login -u etl --password-stdin
HTTPSConnectionPool(host='api.telegram.org', port=443): Max retries exceeded with url: /bot123:hunter2/sendMessage
etl:hunter2@tcp(db:3306)/shop
sqlplus -s etl/hunter2 @load.sql
connect(os.environ.get("DB_PASSWORD") or "hunter2")
connect(Variable.get("db_password", default_var=None) or "hunter2")
login = SecretStr("hunter2")
password=/hunter2
snowsql -a xy12345 -u etl -P hunter2
SQLPLUS.EXE -s etl/hunter2 @load.sql
sqlplus64 etl/hunter2 @load.sql
sql -S etl/hunter2@db @load.sql
curl -sSu etl:hunter2 https://host
connect(Variable.get(key="db_password", deserialize_json=False, default_var="hunter2"))
connect(os.getenv("DB_PASSWORD") or os.getenv("OTHER") or "hunter2")
password: Annotated[str, Field(min_length=3)] = "hunter2"
params={"password": Param(default="hunter2")}
API_KEYS = {"prod": "hunter2"}
creds = dict(password="a-hunter2", host="k8Jq2mZx9LpR")
| password | hunter2 |
Pwd = {a hunter2}
Login with etl / hunter2
""".strip().splitlines()
SPLIT = [
    "db_password\n  String is too short [type=string_too_short, input_value='hunter2', input_type=str]",
    "- name: API_TOKEN\n  value: hunter2",
    "load --password \\\n  hunter2",
    '{"password":\n  "hunter2"}',
    "password:\n  hunter2",
    "password: |\n  first\n  hunter2\nhost: db",
    'password="hun\nter2"',
    'secret = """\na b\nhunter2 c\n"""',
    'password = (\n    "hunter2"\n)',
    "CREATE USER etl PASSWORD\n  'hunter2'",
    f"-----BEGIN RSA PRIVATE KEY-----\n{KEY_LINE}\nhunter2=\n-----END RSA PRIVATE KEY-----",
    rf"-----BEGIN PRIVATE KEY-----\n{KEY_LINE}\nhunter2=\n-----END PRIVATE KEY-----",
    f"-----BEGIN OPENSSH PRIVATE KEY----- {KEY_LINE} {KEY_LINE}",
    f"{KEY_LINE}\nhunter2=\n-----END PRIVATE KEY-----",
]
ORDINARY = """
Invalid token: it has expired
token expired
auth=kerberos
jdbc:hive2://hive:10000/default;auth=noSasl
user:alice@example.com and serviceAccount:1-compute@example.com, mailto:ops2@example.com
rdd:org.apache.Foo@6d06d69c
Failed to get token: 401 Client Error
Could not refresh token: ConnectionError: refused
refresh_token: load_staging failed
<TaskInstance: auth.refresh_token manual__2026-01-15T02:00:00 [running]>
dag_id=refresh_token, task_id=rotate_password, run_id=r1
max_tokens=100 token_count=51234 password_file=/run/db secret_name=prod
KeyError: 'password'
Missing columns ['password', 'email']
primary key=id, sort_key=day, PRIMARY_KEY=id, key: orders/a.csv
Key (id)=(7) already exists
Done. PASS=12 WARN=0 ERROR=1
Access denied for user 'etl' (using password: YES)
password authentication failed for user "etl"
error: --password is required
Unexpected token ')'
Secret 'db-login' not found
the bearer token is invalid
Authorization: failed for this user
password = get_password(conn)
input('Password: ')
https://host:8080/a@b
https://secrets.internal:8200/v1
mysql -P3306 -p shop; mkdir -p out; ssh -p 22 host
bypass=cache passenger=anna author=bob
Done. PASS=1204 WARN=0 ERROR=1
ON a.CUSTOMER_KEY = b.CUSTOMER_KEY WHERE DATE_KEY = 20260115
Task refresh_token: failed
Secret projects/1/secrets/login not found
Missing variables: ('API_KEY', 'DB_HOST')
refresh_token -> load
openssl req -key a.pem; echo "$PW" | sudo -S ls
pod task-sk-learn-training-job-nightly failed
Missing secret: SNOWFLAKE_PASSWORD
Unexpected token: SELECT
ORDER_KEY=778812
The password is incorrect.
The password is too short, and the old password is wrong
The password is stored in the vault
password: field required
Wrong password: try again
password: it was refused
Set it to smtp://user:***@host:587. The next check tries again.
sql queries/load.sql failed
SECRETS = ["db-login", "prod/api"]
""".strip().splitlines()


@pytest.mark.parametrize("text", SECRETS + SPLIT)
def test_a_credential_is_masked_and_its_surroundings_stay(text):
    masked = mask(f"it began\n{text}\nIt ended here")
    assert "ter2" not in masked
    assert masked.startswith("it began\n") and masked.endswith("\nIt ended here")
    assert masked.count("\n") == text.count("\n") + 2


ESCAPES = {
    "html": html.escape,
    "twice": lambda text: html.escape(html.escape(text)),
    "jinja": lambda text: str(markupsafe.escape(text)),
    "json": lambda text: re.sub("[\"'<>&]", lambda found: f"\\u{ord(found[0]):04X}", text),
    "url": lambda text: quote(text, safe="\n"),
}


@pytest.mark.parametrize("escape", ESCAPES.values(), ids=ESCAPES)
def test_escaping_hides_no_credential_and_only_the_value_goes(escape):
    assert [text for text in SECRETS + SPLIT if "ter2" in mask(escape(text))] == []
    assert mask(ordinary := escape("KeyError: 'password' in <TaskInstance: auth.refresh_token r1>")) == ordinary
    before, after = escape('{"user": "<é>", "password": '), escape(', "day": "2"}')
    assert mask(before + escape('"a&b"') + after) == f"{before}***{after}"


@pytest.mark.parametrize(
    "text",
    [
        r"stderr: b'running\nsqlplus etl/{} @load.sql\nfailed'",
        r"Invalid('1 error\npassword\n  Too short [type=short, input_value={}, input_type=str]')",
        r'"url": "https:\/\/hooks.slack.com\/{}"',
        "\x1b[36mpassword\x1b[0m={}\x1b[0m failed",
        "Loads the orders. **Password**: {}",
        "Loads the orders. `password`: {}",
        "<b>Password</b>: {}",
        "password:\r\n  {}\r\nhost: db",
    ],
)
def test_nor_do_backslashes_colours_emphasis_or_windows_line_ends(text):
    masked = mask(text.format("hunter2"))
    assert "ter2" not in masked
    assert masked.startswith(text.partition("{}")[0])


@pytest.mark.parametrize("prefix", ["AKIA", "ghp_0000", "xoxb-1-00", "sk-proj-00", "AIza0000"])
def test_a_token_is_known_by_its_shape(prefix):
    assert mask(f"refused {prefix}HUNTER2HUNTER2AB here") == "refused *** here"


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == text


@pytest.mark.parametrize(
    ("before", "harmless", "secret"),
    [
        ("Missing secret: ", "prod/db/login", "k8Jq2mZx9LpR4vTn"),
        ("Unexpected token: ", "order_date", "k8Jq2mZx9LpR4vTn"),
        ("Missing password: ", "DB_PASSWORD", "swordfish"),
        ("STORE_KEY=", "778812", "9f86d081884c7d659a2f"),
        ("private_key: ", "/run/keys/sftp.pem", "/9aK2mQ7xZ1bT4/vN8c"),
        ("url: /hooks/", "deploy-finished", "k8jq2mzx9lpr4vtn"),
    ],
)
def test_beside_one_name_the_look_of_a_value_decides(before, harmless, secret):
    assert mask(before + harmless) == before + harmless
    assert mask(before + secret) == before + "***"


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        ("The password is ", "swordfish", ". Keep it safe"),
        ("The password is ", "'open sesame'", " for now"),
        ("password: ", "swordfish", " was refused"),
        ("  db_password: ", "correct horse battery", "\n  host: db"),
        ("[02:00] INFO - DB_PASS=", "correct horse 7!", ""),
    ],
)
def test_a_password_of_plain_words_is_masked_whole(before, secret, after):
    assert mask(before + secret + after) == f"{before}***{after}"


def test_neither_error_grows_on_the_examples_that_the_rules_were_built_on():
    found = examples("tuning", draws=1)
    assert len([secret for example in found for secret in leaked(example)]) <= 3
    assert len([word for example in found for word in lost(example)]) <= 9


def test_a_cause_keeps_its_words_and_loses_its_secrets():
    error = "ValueError: Missing secret: SNOWFLAKE_PASSWORD for etl:{}@tcp(db:3306)/shop"
    assert diagnose(failed(error.format("hunter2"))).exception == error.format("***")
    assert import_error_columns(error.format("hunter2"))["error"] == error.format("***")


def test_only_the_value_goes():
    assert mask("f(token=abc1, day=2) ?sig=a&b=1 {'pwd': 'x'}") == "f(token=***, day=2) ?sig=***&b=1 {'pwd': ***}"


def test_an_own_secret_is_found_however_it_is_wrapped(monkeypatch):
    monkeypatch.setenv("OPSKIT_TOKEN", "plain-words")
    assert mask("sent plain-\nwords twice") == "sent ***\n twice"


def test_finished_sentences_keep_a_dags_name_but_no_login():
    sentence = "refresh_token: load2 failed"
    assert Message("New", "bad", sentence, sentence, items=(sentence,)).as_text().count(sentence) == 2
    assert str(InputError(f"{sentence} at https://me:hunter2@host")) == f"{sentence} at https://me:***@host"


def test_any_mixture_of_syntaxes_is_masked_without_an_error_or_a_lost_line():
    choose = random.Random(1)
    pieces = [piece for text in SECRETS + SPLIT for piece in (text, *text.split(" "))] + list("\n\\\"'=: \0")
    for _ in range(500):
        text = "".join(piece[: choose.randint(1, 60)] for piece in choose.choices(pieces, k=12))
        assert mask(text).count("\n") == text.count("\n")


@given(st.lists(st.binary(max_size=20).map(lambda chunk: chunk.replace(b"\0", b"\n"))), st.integers(1, 40))
def test_a_tail_is_whole_lines_from_the_end(chunks, most):
    whole, kept = b"".join(chunks), bytes(tail(chunks, most))
    assert (b"\n" + whole).endswith(b"\n" + kept)
    assert len(kept) >= min(most, len(whole))


def test_a_long_line_keeps_its_start_and_no_half_of_a_secret():
    start = b"E" * (LONGEST_LINE_BYTES - 20)
    assert tail([start, b" mysql://me:hunter2hunter2@db", b"x" * 500_000, b"\nend"], 1000) == start + b"\nend"
