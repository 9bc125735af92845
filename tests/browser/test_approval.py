"""No way of moving through the pages puts an unseen revision behind the Approve button."""

import time

import pytest
from playwright.sync_api import expect


@pytest.fixture(params=[True, False], ids=["script", "no script"])
def has_script(request):
    return request.param


@pytest.fixture
def opened(page, server):
    """The first review of a job with two pages of files, reached from the inbox."""
    (server.folder / "notes").mkdir()
    for number in range(51):
        server.write(f"notes/{number:02}.md", f"note {number}\n")
    server.create("j", to="staging", notes=server.cli("artifact", "put", "notes"))
    page.goto("/")
    link(page, "j").click()
    expect(button(page, "Approve revision 1")).to_be_visible()
    return page


def link(page, name):
    return page.get_by_role("link", name=name, exact=True).first


def button(page, name):
    return page.get_by_role("button", name=name)


def open_file(page):
    link(page, "Open").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("notes/00.md")


def expect_only_the_change(page, old, new):
    expect(page.locator(".diff del, .diff ins")).to_have_text([old, new])
    expect(page.locator(".edits")).to_contain_text("planner")
    expect(button(page, "Approve")).to_have_count(0)


def back_from_a_file(page, server, change):
    open_file(page)
    change()
    page.go_back()


def forward_from_the_inbox(page, server, change):
    page.go_back()
    change()
    page.go_forward()


def reload(page, server, change):
    change()
    page.reload()


def turn_the_page(page, server, change):
    change()
    link(page, "Next →").click()


def sign_in_again(page, server, change):
    token = server.cli("token", "create", "--actor", "ben", "--role", "approver")["token"]
    page.context.clear_cookies()
    change()
    page.get_by_label("Reason").fill("fine")
    button(page, "Approve revision 1").click()
    page.get_by_label("Token").fill(token)
    button(page, "Sign in").click()


@pytest.mark.parametrize(
    "move", [back_from_a_file, forward_from_the_inbox, reload, turn_the_page, sign_in_again]
)
def test_the_change_comes_before_any_decision(opened, server, move):
    move(opened, server, lambda: server.change("j", 1, "/inputs/to=prod", "ship it"))
    expect_only_the_change(opened, "staging", "prod")
    link(opened, "Review revision 2").click()
    expect(opened.locator("#changes")).to_contain_text("revision 1, which you were shown")
    opened.get_by_label("Reason").fill("fine")
    button(opened, "Approve revision 2").click()
    expect(opened.locator("#verdict")).to_contain_text("Approved")
    assert server.cli("status", "j")["snapshots"][0]["revision"] == 2


def test_a_second_change_does_not_pass_for_the_first(opened, server):
    server.change("j", 1, "/inputs/to=test", "safer")
    opened.reload()
    link(opened, "Review revision 2").click()
    back_from_a_file(opened, server, lambda: server.change("j", 2, "/inputs/to=prod", "ship it"))
    expect_only_the_change(opened, "test", "prod")


def test_an_old_page_does_not_revoke_a_later_approval(opened, server):
    server.cli("approve", "j", "--revision", "1", "--reason", "first")
    opened.reload()
    server.cli("revoke", "j", "--reason", "wait")
    server.cli("approve", "j", "--revision", "1", "--overrule", "--reason", "second")
    opened.get_by_label("Reason").fill("no")
    button(opened, "Revoke the approval").click()
    expect(opened.get_by_role("alert")).to_contain_text("approved again")
    assert server.approval("j")["reason"] == "second"


class TestWithTheBackForwardCache:
    """Playwright turns this cache off, and people's browsers do not."""

    @pytest.fixture
    def browser(self, launch):
        browser = launch(ignore_default_args=["--disable-back-forward-cache"])
        yield browser
        browser.close()

    def test_a_restored_page_approves_nothing_that_has_changed(self, opened, server, has_script):
        opened.get_by_label("Reason").fill("fine")
        open_file(opened)
        server.change("j", 1, "/inputs/to=prod", "ship it")
        # Playwright loses track of a restored page, so it is driven through the browser's own protocol.
        session = opened.context.new_cdp_session(opened)

        def evaluate(expression):
            return session.send("Runtime.evaluate", {"expression": expression})["result"].get("value")

        def until_it_says(words):
            for _ in range(600):
                if words in (evaluate("document.body?.innerText") or ""):
                    return
                time.sleep(0.05)
            raise AssertionError(f"the page never says: {words}")

        evaluate("history.back()")
        until_it_says("Approve revision 1")
        assert "prod" not in evaluate("document.body.innerText")
        if has_script:
            until_it_says("has changed since you opened it")
        evaluate("document.querySelector('[value=approve]').click()")
        until_it_says("Nothing was recorded")
        assert evaluate("document.querySelector('.diff ins').textContent") == "prod"
        assert server.approval("j")["state"] == "pending"
