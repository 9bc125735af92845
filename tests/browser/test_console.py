"""The console as a person uses it."""

import re
from urllib.parse import quote

from playwright.sync_api import expect

# It has no slash, so that it can be an id too.
MARKUP = "\"'><img id=planted src=x onerror=alert(1)> 潮&amp;"


def press(page, name):
    page.get_by_role("button", name=name).click()


def tab_to(page, words):
    for _ in range(40):
        page.keyboard.press("Tab")
        if words in page.evaluate("document.activeElement.name + document.activeElement.textContent"):
            return
    raise AssertionError(f"Tab never reaches {words}")


def test_the_link_works_once_and_a_token_leads_to_the_page_that_was_asked_for(page, server):
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    assert page.evaluate("document.cookie") == ""
    press(page, "Sign out")
    page.goto(server.link)
    expect(page.get_by_role("alert")).to_contain_text("has been used")

    page.goto("/audit?type=token_created")
    page.get_by_label("Token").fill(
        server.cli("token", "create", "--actor", "ben", "--role", "reader")["token"]
    )
    press(page, "Sign in")
    expect(page.locator(".events tbody tr")).to_have_text([re.compile("a token for ben")])
    press(page, "Verify now")
    expect(page.get_by_text("is intact")).to_be_visible()


def test_a_job_appears_by_itself_and_is_approved_by_keyboard(page, server):
    server.create("第12話", topic="潮")
    expect(page.get_by_role("link", name="第12話")).to_be_visible()
    tab_to(page, "第12話")
    server.create("later")
    expect(page.get_by_role("link", name="later")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.locator(".fields")).to_contain_text("潮")
    tab_to(page, "reason")
    page.keyboard.type("確認しました\nboth lines")
    tab_to(page, "Approve revision 1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Revoke the approval")).to_be_visible()
    assert server.approval("第12話") == {
        "state": "valid",
        "actor": "aiko",
        "reason": "確認しました\nboth lines",
    }


def test_a_rejection_stands_until_it_is_overruled(page, server):
    server.create("j")
    page.goto("/jobs/j/approval")
    page.get_by_label("Reason").fill("too long")
    press(page, "Reject")
    expect(page.locator("#verdict")).to_have_text("Rejected by aiko: too long")
    page.get_by_label("Reason").fill("on second thoughts")
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("overrule-needed")
    assert server.approval("j")["state"] == "rejected"
    page.get_by_label("Overrule").check()
    press(page, "Approve")
    expect(page.locator("#verdict")).to_have_text("Approved by aiko: on second thoughts")


def test_a_change_made_meanwhile_is_shown_and_never_approved_unseen(page, server):
    server.create("j", minutes=12)
    page.goto("/jobs/j/approval")
    page.get_by_label("Reason").fill("fine")
    server.change("j", 1, "/inputs/minutes=90", "a longer slot")
    expect(page.get_by_text("has changed since you opened it")).to_be_visible()
    expect(page.locator(".fields")).not_to_contain_text("90")

    press(page, "Approve revision 1")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was recorded")
    assert server.approval("j")["state"] == "pending"
    expect(page.locator(".diff del, .diff ins")).to_have_text(["12", "90"])
    expect(page.locator(".edits")).to_contain_text(re.compile("planner.*a longer slot"))
    press(page, "Review revision 2")
    press(page, "Approve revision 2")
    expect(page.locator("#verdict")).to_have_text("Approved by aiko: fine")
    assert server.cli("status", "j")["snapshots"][0]["revision"] == 2


def test_a_run_is_resumed_watched_stepped_through_replayed_and_cancelled(page, server):
    steps = {
        "draft": {"run": "true"},
        "check": {"needs": ["draft"], "gate": "run.reworks > 0", "on_fail": [{"halt": "needs a person"}]},
        "publish": {"needs": ["check"], "approval": "required", "run": "true"},
        "archive": {"needs": ["publish"], "approval": "required", "run": "true"},
    }
    server.cli("run", server.write("w.json", {"name": "w", "steps": steps}), "--id", "r", status=5)
    expect(page.locator("blockquote")).to_contain_text("needs a person")
    page.get_by_role("link", name="Open").click()
    page.get_by_label("Send the work back to").select_option("draft")
    page.get_by_label("Feedback").fill("once more")
    press(page, "Resume")
    states = page.locator(".step .detail")
    expect(states).to_contain_text(["succeeded · redone 1×", "succeeded", "waiting", "pending"])
    expect(page.locator(".rounds li")).to_contain_text(["✕ Round 1", "✓ Round 2"])

    page.get_by_text("Cancel the run").click()
    page.get_by_label("Why it is cancelled").fill("typed before the update")
    server.cli("approve", "r.publish.1", "--revision", "1", "--reason", "fine")
    expect(states).to_contain_text(["succeeded", "succeeded", "succeeded", "waiting"])
    press(page, "Cancel for good")
    expect(page.locator("#standing")).to_contain_text("typed before the update")

    page.get_by_role("link", name="Earlier").click()
    expect(page.locator(".title .badge")).to_have_text("waiting")
    page.get_by_role("slider").press("Home")
    expect(page.locator("#happened")).to_contain_text("Looking back: 1 of")
    expect(page.locator(".step.succeeded")).to_have_count(0)
    page.get_by_role("slider").press("End")
    expect(page.locator(".title .badge")).to_have_text("cancelled")
    press(page, "Replay")
    expect(page.get_by_text("The replay agrees")).to_be_visible()


def test_markup_in_every_field_stays_text_and_fits_a_phone(page, server):
    run, job, why = MARKUP, "j" + MARKUP, ["--reason", MARKUP, "--actor", MARKUP]
    (server.folder / "p.md").write_text(MARKUP)
    server.write("jobledger.yaml", {"models": {MARKUP: {"provider": "command", "run": ["cat"]}}})
    gate = [{"name": MARKUP, "if": f"inputs.text != r'''{MARKUP}'''"}]
    steps = {
        "ask": {"prompt": "p.md", "files": {"page": MARKUP + ".svg"}},
        "show": {"needs": ["ask"], "run": ["echo", MARKUP], "gate": gate, "on_fail": [{"halt": MARKUP}]},
        "send": {"approval": "required", "run": ["echo", MARKUP], "with": {"page": "${{ inputs.page }}"}},
    }
    inputs = {"text": {"type": "string", "default": MARKUP}, "page": {"type": "file", "default": "p.md"}}
    workflow = server.write("w.json", {"name": MARKUP, "inputs": inputs, "steps": steps})
    server.cli("run", workflow, "--id", run, "--actor", MARKUP, status=5)
    workflow = server.write("e.json", {"name": MARKUP, "steps": {"ask": steps["ask"]}})
    server.cli("experiment", workflow, "--id", "e", "--lineup", MARKUP, "--repeat", "1")
    contract = server.write("c.json", {"capability": MARKUP, "inputs": {MARKUP: MARKUP}})
    server.cli("create", job, "--file", contract, *why)
    server.cli("approve", job, "--revision", "1", *why)
    server.change(job, 1, f"/inputs/more={MARKUP}\u202e", MARKUP)

    page.set_viewport_size({"width": 375, "height": 700})
    run, job = quote(run), quote(job)
    lists = ["/", "/jobs", "/runs", "/experiments", "/experiments/e", f"/audit?actor={run}", f"/jobs/no{job}"]
    jobs = [
        f"{run}.send.1/approval",
        f"{run}.show.1",
        job,
        f"{job}?from=1",
        f"{job}/approval",
        f"{run}.ask.1",
    ]
    for path in [*lists, f"/runs/{run}", *(f"/jobs/{path}" for path in jobs)]:
        page.goto(path)
        assert MARKUP in page.text_content("main"), path
        assert page.locator("#planted").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
    with page.expect_download() as download:
        page.locator(".file[open]").get_by_role("link", name="Download").first.click()
    assert MARKUP in download.value.path().read_text()
    page.goto(f"/jobs/{job}/approval")
    expect(page.locator(".diff mark")).to_have_text("U+202E")
