"""A commit whose reply is lost may have landed. Cleaning up after it would delete live files."""

import pytest

from harness.proxy import Response
from harness.spark_table import REMOVALS
from hazards.checker import unchanged


@pytest.fixture
def table(rest):
    table = rest.create()
    table.insert_ids(range(2), range(2, 4))
    return table


def land_then_answer(reply):
    def hook(request, forward):
        assert forward(request).status == 200
        return reply

    return hook


@pytest.mark.parametrize("status", [None, 500, 502, 503, 504], ids=lambda status: str(status or "no_reply"))
def test_a_commit_that_landed_is_found_and_never_sent_again(table, proxy, status):
    proxy.on_commit(land_then_answer(status and Response.error(status)))

    with unchanged(table):
        table.optimize("compact")

    assert len(proxy.commits) == 1
    assert len(table.snapshot_ids) == 3
    assert table.file_counts() == (1, 0)


def test_a_commit_that_lands_after_the_job_ends_finds_its_files(table, proxy):
    proxy.on_commit(lambda request, forward: Response.error(504))
    table.stray()
    files = table.on_disk()

    with unchanged(table):
        status, details = table.attempt("compact", *REMOVALS)
        assert status == 1 and "unknown" in details, details
        assert files < table.on_disk()
        (commit,) = proxy.commits
        assert proxy.forward(commit).status == 200

    assert table.file_counts() == (1, 0)


def test_a_conflict_with_its_own_first_attempt_is_a_success(table, proxy):
    """A gateway that resends a request turns a commit that landed into a clean 409."""

    def send_twice(request, forward):
        first, second = forward(request), forward(request)
        assert (first.status, second.status) == (200, 409)
        return second

    proxy.on_commit(send_twice)

    with unchanged(table):
        details = table.optimize("compact")

    assert "2 files into 1" in details
    assert len(proxy.commits) == 1
    assert table.file_counts() == (1, 0)


def test_an_expiry_that_may_not_have_landed_deletes_nothing(table, proxy):
    table.optimize("compact")
    proxy.on_commit(lambda request, forward: Response.error(504))
    files = table.on_disk()

    with unchanged(table):
        status, details = table.attempt(*REMOVALS)

    assert status == 1 and "unknown" in details, details
    assert table.on_disk() == files
