"""Object stores that fail, and processes that are killed while they write to one."""

import collections
import concurrent.futures
import os
import queue
import signal
import threading
import traceback

import numpy as np
import pytest

import blobnet
from support.processes import python, started
from support.ranks import on_ranks
from support.storage import assert_same
from support.stores import Answer, get, keys

pytestmark = pytest.mark.slow

OLD, NEW = {"w": np.zeros(1000)}, {"w": np.arange(1_100_000.0)}
SECRET = "hush-hush"


@pytest.fixture(params=["minidb", "shards"])
def db_type(request):
    return request.param


def is_second_part(request):
    return request.does("PUT", "-00001.part")


def is_commit(request):
    return request.does("PUT", "manifest.json") and "/part-" not in request.path


def is_deleting(ending):
    return lambda request: request.does("POST", "?delete") and f"{ending}<".encode() in request.body


def kill_at(proxy, is_chosen, lands, script, *arguments):
    """SIGKILL a script while it waits for the answer to a request, which `lands` or not."""
    reached, first_part_landed = queue.SimpleQueue(), threading.Event()

    def hold(request):
        if request.does("PUT", "-00000.part"):
            answer = request.forward()
            first_part_landed.set()
            return answer
        if is_chosen(request):
            # Parts go up together, and that one must not land after the next save has cleared up.
            first_part_landed.wait()
            if lands:
                request.forward()
            reached.put(None)
            process.wait()
            raise ConnectionError
        return None

    proxy.meddle = hold
    with started(script, *arguments) as process:
        reached.get(timeout=60)
    assert process.returncode == -signal.SIGKILL
    proxy.stop_meddling()


@pytest.mark.parametrize(
    ("is_chosen", "lands"), [(is_second_part, True), (is_commit, False), (is_commit, True)]
)
def test_a_killed_save_leaves_a_whole_db_and_the_next_clears_up(
    s3, proxy, db_type, is_chosen, lands
):
    script = """
        import sys, numpy as np, blobnet
        blobnet.save(sys.argv[1], {"w": np.arange(1_100_000.0)}, sys.argv[2])
    """
    blobnet.save(db := f"{s3}/db", OLD, db_type)
    before = keys(db)
    kill_at(proxy, is_chosen, lands, script, db, db_type)
    assert_same(blobnet.load(db), NEW if is_chosen is is_commit and lands else OLD)
    assert (left := set(keys(db)).difference(before))
    for _ in range(2):
        blobnet.save(db, OLD, db_type)
    assert left.isdisjoint(keys(db))


@pytest.mark.parametrize(
    ("is_chosen", "lands", "steps"),
    [
        (is_second_part, True, [1]),
        (is_commit, False, [1]),
        (is_commit, True, [1, 2]),
        (is_deleting("manifest.json"), True, [2]),
    ],
    ids=["in the upload", "before the commit", "after the commit", "in pruning"],
)
def test_a_killed_run_shows_only_whole_steps_and_the_next_clears_up(
    s3, proxy, db_type, is_chosen, lands, steps
):
    script = """
        import sys, numpy as np, blobnet
        blobnet.Checkpointer(sys.argv[1], keep=1).save(2, {"w": np.arange(1_100_000.0)})
    """
    blobnet.Checkpointer(s3, db_type=db_type, background=False).save(1, OLD)
    kill_at(proxy, is_chosen, lands, script, s3)
    assert len({key.partition("/")[0] for key in keys(s3)}) == 2
    with blobnet.Checkpointer(s3, keep=1) as run:
        assert run.steps() == steps
        for step in steps:
            assert_same(run.restore(step=step).state, OLD if step == 1 else NEW)
        run.save(3, OLD)
    assert {key.partition("/")[0] for key in keys(s3)} == {f"step_00000003.{db_type}"}


def test_a_failed_upload_leaves_the_old_db_and_nothing_else(s3, proxy, db_type):
    blobnet.save(db := f"{s3}/db", OLD, db_type)
    before = keys(db)
    proxy.meddle = lambda request: Answer(400) if is_second_part(request) else None
    with pytest.raises(blobnet.Error, match=f"Cannot save to {db}: the store answered 400"):
        blobnet.save(db, NEW, db_type)
    assert keys(db) == before
    assert_same(blobnet.load(db), OLD)


def test_one_ranks_failed_upload_is_raised_on_both(s3, proxy):
    script = """
        state = {"own": blobnet.PerRank(np.full(99, ord("a") + rank, np.uint8))}
        tell(failure_of(blobnet.save, sys.argv[1], state, "shards"))
    """
    blobnet.save(db := f"{s3}/db", OLD, "shards")
    before = keys(db)
    proxy.meddle = lambda request: Answer(403) if b"b" * 99 in request.body else None
    assert ["refused access" in told for (told,) in on_ranks(2, script, db)] == [True, True]
    assert keys(db) == before


def test_every_request_may_meet_a_503(s3, proxy):
    tries = collections.Counter()

    def fail_once(request):
        tries[request.method, request.path] += 1
        return Answer(503) if tries[request.method, request.path] == 1 else None

    proxy.meddle = fail_once
    blobnet.save(f"{s3}/db", NEW)
    assert_same(blobnet.load(f"{s3}/db"), NEW)


def test_a_commit_whose_answer_is_lost_counts(s3, proxy):
    def lose_answer(request):
        if is_commit(request):
            proxy.stop_meddling()
            return request.forward() and Answer(500)
        return None

    for state in (OLD, NEW):
        proxy.meddle = lose_answer
        blobnet.save(f"{s3}/db", state)
        assert_same(blobnet.load(f"{s3}/db"), state)


def test_a_store_without_conditional_puts_serves_one_writer(s3, proxy):
    conditions = {"if-match", "if-none-match"}
    proxy.meddle = lambda request: Answer(501) if conditions & request.headers.keys() else None
    blobnet.save(f"{s3}/db", OLD)
    assert_same(blobnet.load(f"{s3}/db"), OLD)


def test_a_db_is_replaced_behind_a_proxy_that_weakens_tags(s3, proxy):
    def weaken(request):
        if request.headers.get("if-match", "").startswith("W/"):
            return Answer(412)
        answer = request.forward()
        if "etag" in answer.headers:
            answer.headers["etag"] = f"W/{answer.headers['etag']}"
        return answer

    proxy.meddle = weaken
    for state in (NEW, OLD):
        blobnet.save(f"{s3}/db", state)
        assert_same(blobnet.load(f"{s3}/db"), state)


@pytest.mark.parametrize("says_so", [True, False], ids=["a shorter range", "a cut connection"])
def test_short_reads_are_made_up_for(s3, proxy, says_so):
    def shorten(request):
        answer, most = request.forward(), 3_000_000
        if answer.status == 206 and len(answer.body) > most:
            answer.body = answer.body[:most]
            start = int(request.headers["range"].removeprefix("bytes=").partition("-")[0])
            size = answer.headers["content-range"].partition("/")[2]
            if says_so:
                answer.headers["content-range"] = f"bytes {start}-{start + most - 1}/{size}"
                answer.headers["content-length"] = most
        return answer

    blobnet.save(f"{s3}/db", NEW)
    proxy.meddle = shorten
    assert_same(blobnet.load(f"{s3}/db"), NEW)


def test_a_part_that_is_refused_does_not_pass_for_damage(s3, proxy):
    with blobnet.Checkpointer(s3) as run:
        for step in (1, 2):
            run.save(step, OLD)
    proxy.meddle = lambda request: Answer(403) if request.does("GET", ".part") else None
    with pytest.raises(blobnet.Error, match="refused access") as failure:
        run.restore()
    assert not isinstance(failure.value, blobnet.CorruptDBError)


def operator_on(location, kind, inputs, outputs, argument="db", **arguments):
    net = blobnet.Net()
    getattr(net, kind)(inputs, outputs, db_type="minidb", **{argument: location}, **arguments)
    blobnet.Workspace({"step": np.array([1])}).run(net)


USES = [
    blobnet.load,
    blobnet.verify,
    lambda url: blobnet.save(url, OLD),
    lambda url: blobnet.save(url, OLD, "shards"),
    lambda url: blobnet.Checkpointer(url).restore(),
    lambda url: blobnet.Checkpointer(url).steps(),
    lambda url: blobnet.Checkpointer(url).save(1, OLD),
    lambda url: operator_on(url, "Save", ["step"], []),
    lambda url: operator_on(url, "Load", [], ["x"]),
    lambda url: operator_on(url, "CreateDB", [], ["x"]),
    lambda url: operator_on(url, "DBExists", [], ["x"], "db_name"),
    lambda url: operator_on(url, "Checkpoint", ["step"], []),
    lambda url: operator_on(f"{url}/%d", "Checkpoint", ["step"], [], keep=1),
]


def assert_every_use_fails(location, message):
    """With an error that says why, holds no secret, and passes for neither absence nor damage."""
    # Together, since each may wait for retries.
    with concurrent.futures.ThreadPoolExecutor(len(USES)) as pool:
        outcomes = [pool.submit(use, location) for use in USES]
    for failure in (outcome.exception() for outcome in outcomes):
        assert type(failure) is blobnet.Error
        assert message in str(failure)
        while failure is not None:
            assert SECRET not in "".join(traceback.format_exception(failure)) + repr(failure)
            failure = failure.__context__


def test_a_missing_bucket_is_an_error(s3):
    assert_every_use_fails(f"{os.environ['BLOBNET_BUCKET']}-absent/db", "no such bucket")


@pytest.mark.parametrize("name", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_a_wrong_key_is_an_error(s3, monkeypatch, name):
    monkeypatch.setenv(name, SECRET)
    assert_every_use_fails(f"{s3}/db", "refused access")


def test_a_dead_endpoint_is_an_error(dead_endpoint):
    assert_every_use_fails("s3://bucket/db", "cannot be reached (Connection refused)")


def test_a_store_that_keeps_failing_is_an_error(s3, proxy):
    proxy.meddle = lambda request: Answer(500)
    assert_every_use_fails(f"{s3}/db", "answered 500")


@pytest.mark.parametrize(
    ("status", "code", "advice", "wrong_advice"),
    [
        (301, "PermanentRedirect", "region", "credentials"),
        (400, "AuthorizationHeaderMalformed", "region", "credentials"),
        (400, "ExpiredToken", "credentials", "region"),
        (403, "RequestTimeTooSkewed", "clock", "credentials"),
    ],
)
def test_each_refusal_gets_its_own_advice(s3, proxy, status, code, advice, wrong_advice):
    proxy.meddle = lambda request: Answer(status, f"<Error><Code>{code}</Code></Error>".encode())
    assert_every_use_fails(f"{s3}/db", advice)
    for use in USES:
        with pytest.raises(blobnet.Error) as failure:
            use(f"{s3}/db")
        assert wrong_advice not in str(failure.value)


def test_plain_http_has_to_be_allowed(dead_endpoint, monkeypatch):
    monkeypatch.delenv("AWS_ALLOW_HTTP")
    assert_every_use_fails("s3://bucket/db", "AWS_ALLOW_HTTP=true")


def test_credentials_that_the_server_quotes_are_not_passed_on(s3, proxy, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", SECRET)
    reply = "<Error><Code>InvalidToken</Code><Token-0>{x-amz-security-token}</Token-0></Error>"
    proxy.meddle = lambda request: Answer(400, reply.format_map(request.headers).encode())
    assert_every_use_fails(f"{s3}/db", "answered 400")


def test_a_key_that_no_request_can_hold_is_an_error_and_is_not_shown(dead_endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", f"{SECRET}\n")
    printed = python("import blobnet; blobnet.load('s3://bucket/db')", check=False).stderr
    assert "Error: Cannot open s3://bucket/db" in printed
    assert SECRET not in printed


@pytest.mark.parametrize(
    "location",
    [
        "s3://key:{}@bucket/db",
        "s3://key:12/{}@bucket/db",
        "s3://key:a%2F{}@bucket/db",
        "s3://bucket/db?X-Amz-Signature={}",
        "http://{}@{address}/db",
        "http://{address}/db?sv=1&sig={}",
    ],
)
def test_credentials_in_a_location_are_refused_and_not_shown(dead_endpoint, location):
    assert_every_use_fails(location.format(SECRET, address=dead_endpoint), "holds credentials")


def test_no_object_holds_credentials(s3, db_type):
    with blobnet.Checkpointer(s3, db_type=db_type) as run:
        run.save(1, OLD)
    stored = b"".join(key.encode() + get(f"{s3}/{key}") for key in keys(s3))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        assert os.environ[name].encode() not in stored
