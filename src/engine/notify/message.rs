//! Which events people are told of, and in what words.
//!
//! A message names a job, a run and a workflow, and holds nothing else from the ledger. Reasons, reports and
//! questions can all quote a contract's values, which a chat service would keep beyond any erasure.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use serde_json::{Value, json};

use super::Occasion;
use crate::Result;
use crate::contract::{Approval, ApprovalState, Event, EventType, Id, RunState};
use crate::engine::supervisor::has_failed_to_start;
use crate::engine::{chronicle, experiment::is_trial, first_event};
use crate::ledger::{At, Ledger};
use crate::value::{Digest, Time};
use crate::workflow::run::{PauseCause, Projection};

const ENCODED_IN_LINKS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
/// Microsoft Teams takes a card and no plain text, and Mattermost refuses the `type` that a card needs.
const TEAMS_DOMAINS: [&str; 5] = [
    ".logic.azure.com",
    ".api.powerplatform.com",
    ".powerautomate.com",
    ".flow.microsoft.com",
    ".webhook.office.com",
];

/// What one event has to tell.
pub(super) struct Message {
    /// The same at every try, and for every receiver.
    pub id: String,
    occasion: Occasion,
    /// What follows the subject in the summary.
    predicate: &'static str,
    /// For a job that waits under an approval rule: its approval as the event left it.
    approval: Option<Approval>,
    at: Time,
    position: u64,
    job_id: Option<Id>,
    run_id: Option<Id>,
    workflow: Option<String>,
    link: Option<String>,
}

/// What the event would tell of, going by its envelope alone.
pub(super) fn occasion_of(event: &Event) -> Option<Occasion> {
    // A job whose approval was revoked waits too, but on a person's own word.
    if matches!(event.approval, Some(ApprovalState::Pending | ApprovalState::Stale)) {
        return Some(Occasion::Approval);
    }
    if event.kind == EventType::Changed && event.run_id.is_some() && event.touches("/launch/wait/question") {
        return Some(Occasion::Question);
    }
    match event.state? {
        RunState::Halted => Some(Occasion::Halted),
        RunState::Interrupted => Some(Occasion::Interrupted),
        // A scheduled run that could not be started is recorded as cancelled.
        RunState::Failed | RunState::Cancelled => Some(Occasion::Failed),
        RunState::Degraded => Some(Occasion::Degraded),
        RunState::Succeeded => Some(Occasion::Succeeded),
        RunState::Running | RunState::Waiting => None,
    }
}

impl Message {
    /// The message about an event, unless a closer look shows that it concerns nobody. It blocks.
    pub fn about(ledger: &Ledger, event: &Event, public_url: Option<&str>) -> Result<Option<Self>> {
        let Some(occasion) = occasion_of(event) else { return Ok(None) };
        // A run that has been erased is told of by its id alone.
        let start = match event.run() {
            Some(run_id) => Projection::read_start(&*first_event(ledger, run_id)?).ok(),
            None => None,
        };
        // An experiment expects some of its runs to fail, and reports on them itself.
        if event.state.is_some() && start.as_deref().is_some_and(is_trial) {
            return Ok(None);
        }
        let predicate = match occasion {
            Occasion::Approval => "waits for approval",
            Occasion::Question => "waits for an answer",
            Occasion::Halted => "has halted, and waits for a person",
            Occasion::Interrupted if is_shutdown(ledger, event) => return Ok(None),
            Occasion::Interrupted => "is interrupted",
            Occasion::Failed if event.state == Some(RunState::Failed) => "has failed",
            Occasion::Failed if start.as_deref().is_some_and(has_failed_to_start) => "could not be started",
            Occasion::Failed => return Ok(None),
            Occasion::Degraded => "has ended degraded",
            Occasion::Succeeded => "has succeeded",
        };
        let mut approval = None;
        if let (Some(job_id), Some(_)) = (event.job_id(), &event.terms) {
            approval = Some(ledger.job_at(job_id, At::Position(event.position))?.status.approval);
        }
        Ok(Some(Self {
            id: format!("msg_{:.32}", Digest::of_json(&(ledger.id()?, event.hash))),
            occasion,
            predicate,
            approval,
            at: event.at,
            position: event.position,
            job_id: event.job_id().cloned(),
            run_id: event.run().cloned(),
            workflow: start.map(|start| start.workflow.name.clone()),
            link: public_url.and_then(|console| link(console, event, occasion)),
        }))
    }

    /// The summary and the link, on a line each.
    pub fn text(&self) -> String {
        // Inside backticks, no service makes a link of a name with dots or emphasis of its underscores.
        let summary = self.summary(|name| format!("`{}`", inert(name)));
        match &self.link {
            Some(link) => format!("{summary}\n{link}"),
            None => summary,
        }
    }

    /// The JSON for a webhook at `address`, or for a command. It has no `type`, which Mattermost keeps for itself.
    pub fn body(&self, address: Option<&Url>) -> Value {
        let mut body = json!({
            "id": self.id,
            "event": self.occasion,
            "timestamp": self.at,
            "data": {
                "job_id": self.job_id,
                "run_id": self.run_id,
                "workflow": self.workflow,
                "position": self.position,
                "link": self.link,
            },
        });
        if let Some(approval) = &self.approval {
            let approved_by: Vec<_> = approval.given.iter().map(|given| &given.actor).collect();
            body["data"]["approval"] = json!({
                "terms": approval.terms,
                "approved_by": approved_by,
                "missing": approval.missing(),
                "due": approval.due,
            });
        }
        let host = address.and_then(Url::host_str).unwrap_or_default();
        if TEAMS_DOMAINS.iter().any(|domain| host.ends_with(domain)) {
            body["type"] = "message".into();
            body["attachments"] =
                json!([{"contentType": "application/vnd.microsoft.card.adaptive", "content": self.card()}]);
        } else {
            // Slack and Mattermost read `text`, and Discord reads the other two.
            body["text"] = self.text().into();
            body["content"] = self.text().into();
            body["allowed_mentions"] = json!({"parse": []});
        }
        body
    }

    /// An Adaptive Card. A `TextRun`, unlike a `TextBlock`, is not read as Markdown.
    fn card(&self) -> Value {
        let open = |link| json!({"type": "Action.OpenUrl", "title": "Open", "url": link});
        json!({
            "type": "AdaptiveCard",
            "version": "1.2",
            "body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": self.summary(inert)}]}],
            "actions": self.link.iter().map(open).collect::<Vec<_>>(),
        })
    }

    fn summary(&self, show: impl Fn(&str) -> String) -> String {
        let mut summary = match (&self.job_id, &self.run_id) {
            (Some(job_id), _) => format!("Job {}", show(job_id.as_str())),
            (None, Some(run_id)) => format!("Run {}", show(run_id.as_str())),
            (None, None) => "The ledger".to_owned(),
        };
        if let Some(workflow) = &self.workflow {
            summary += &format!(" of {}", show(workflow));
        }
        match self.approval.as_ref().and_then(|approval| approval.tally(&show)) {
            Some(tally) => format!("{summary} {}: {tally}.", self.predicate),
            None => format!("{summary} {}.", self.predicate),
        }
    }
}

/// Whether a server's own stop interrupted the run, so that the next server resumes it.
fn is_shutdown(ledger: &Ledger, event: &Event) -> bool {
    let Some(run_id) = event.run() else { return false };
    let as_of_event = chronicle(ledger, run_id, None, Some(event.position));
    as_of_event.is_ok_and(|then| then.projection.run.paused_by() == Some(PauseCause::Shutdown))
}

/// The console's page for the event's job or run.
fn link(console: &str, event: &Event, occasion: Occasion) -> Option<String> {
    let console = Url::parse(console).ok()?;
    let console = console.as_str().trim_end_matches('/');
    let id = utf8_percent_encode(event.job_id().or(event.run())?.as_str(), ENCODED_IN_LINKS);
    Some(match event.job_id() {
        Some(_) if occasion == Occasion::Approval => format!("{console}/jobs/{id}/approval"),
        Some(_) => format!("{console}/jobs/{id}"),
        None => format!("{console}/runs/{id}"),
    })
}

/// A name in which no chat service finds a mention, a link or markup. The services share no way to escape a
/// sign, so each that means something to one of them becomes its full-width twin.
fn inert(name: &str) -> String {
    const CHARS_MAX: usize = 255;
    const TO_FULL_WIDTH: u32 = 0xfee0;
    let replace = |c: char| match c {
        '-' | '_' | '.' => c,
        _ if c.is_ascii_punctuation() => char::from_u32(u32::from(c) + TO_FULL_WIDTH).unwrap_or(' '),
        _ if c.is_control() || c.is_whitespace() => ' ',
        _ => c,
    };
    name.chars().take(CHARS_MAX).map(replace).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message() -> Message {
        Message {
            id: "msg_1".into(),
            occasion: Occasion::Failed,
            predicate: "has failed",
            approval: None,
            at: Time::default(),
            position: 9,
            job_id: None,
            run_id: Some(Id::new("`<!here> @all [a](b) *朝*").unwrap()),
            workflow: Some("morning".into()),
            link: Some("https://ledger.example/runs/r".into()),
        }
    }

    #[test]
    fn an_id_can_mention_nobody_and_has_no_markup() {
        assert_eq!(
            message().text(),
            "Run `｀＜！here＞ ＠all ［a］（b） ＊朝＊` of `morning` has failed.\nhttps://ledger.example/runs/r"
        );
    }

    #[test]
    fn only_teams_is_sent_a_card() {
        let body = |address: &str| message().body(Some(&address.parse().unwrap()));
        let teams = body("https://a.environment.api.powerplatform.com/flow");
        assert_eq!(teams["type"], "message");
        assert_eq!(teams["attachments"][0]["content"], message().card());
        assert_eq!(body("https://chat.example/a.logic.azure.com"), message().body(None));
    }
}
