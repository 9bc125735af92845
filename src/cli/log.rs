//! `jobledger log`

use std::{os::fd::AsFd, sync::Arc};

use super::text::{Cell, DIM, PATH, Styled, state, time};
use super::{Context, history::short_pin, inputs};
use crate::api::{Client, GetPolicy, ListEvents};
use crate::contract::{ADMIN, APPROVER, Content, Event, EventType, Id, LEDGER, Stream, events_csv};
use crate::value::Time;
use crate::{Result, ledger::Filter};

/// Few enough that the first lines come at once, and that memory stays flat however long the log is.
const PAGE_EVENTS: usize = 1000;
const PATHS_SHOWN_MAX: usize = 3;

/// List events: who did what, when and why
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger log episode-12
  jobledger log --actor ben --field /inputs --since 2h
  jobledger log --last 20 --follow
  jobledger log --since 2027-01-01 --until 2027-01-31 --csv > audit.csv
  jobledger log --json | jq 'select(.approval == \"stale\")'

A TIME is a date, a date and time, or an age such as 2h. It stands for the whole day, minute or second typed.")]
pub(super) struct LogArgs {
    /// A job, or a run with all of its jobs
    #[arg(value_name = "JOB|RUN")]
    id: Option<Id>,
    /// Only the events of this session's calls
    #[arg(long)]
    session: Option<Id>,
    /// Only this actor's events
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// Only this layer's events
    #[arg(long)]
    layer: Option<String>,
    /// Only changes to this field, or to anything beneath it
    #[arg(long, value_name = "POINTER")]
    field: Option<String>,
    /// Only events of this type
    #[arg(long = "type", value_name = "TYPE", value_parser = inputs::word(EventType::ALL, EventType::name))]
    kind: Option<EventType>,
    /// From the start of this time
    #[arg(long, value_name = "TIME", value_parser = inputs::first_moment)]
    since: Option<Time>,
    /// Up to the end of this time
    #[arg(long, value_name = "TIME", value_parser = inputs::last_moment, conflicts_with = "follow")]
    until: Option<Time>,
    /// After this position
    #[arg(long, value_name = "N")]
    after: Option<u64>,
    /// Only the last N matches
    #[arg(long, short = 'n', value_name = "N")]
    last: Option<usize>,
    /// Stay, and print events as they are recorded
    #[arg(long, short)]
    follow: bool,
    /// Print CSV that is safe to open in a spreadsheet. It has no values; --json prints those, as JSON Lines
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

impl LogArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self { id, session, actor, layer, field, kind, since, until, after, last, follow, csv } = self;
        let client = context.client_as(|| context.login())?;
        layer.iter().try_for_each(|layer| check_layer(&client, layer))?;
        let mut filter =
            Filter { id, session, actor, layer, field, kind, since, until, after, ..Filter::default() };
        if let Some(count) = last {
            filter.after = position_before_last(&client, filter.clone(), count)?;
        }
        let mut widths = Vec::new();
        let mut is_first = true;
        let mut print = |events: &[Arc<Event>]| {
            if csv {
                context.out.csv_text(&events_csv(events, std::mem::take(&mut is_first)));
            } else if context.out.is_json {
                context.out.json_lines(events);
            } else {
                context.out.text(|text| _ = text.rows(&mut widths, events.iter().map(|event| row(event))));
            }
        };
        // The end is fixed by the first page, so a busy ledger cannot keep the listing going.
        let mut end = None;
        while !context.out.is_closed() {
            let before = end.map(|end| end + 1);
            let page =
                client.send(ListEvents(Filter { before, limit: Some(PAGE_EVENTS), ..filter.clone() }))?;
            print(&page.events);
            filter.after = filter.after.max(page.next.or(Some(*end.get_or_insert(page.position))));
            if page.next.is_none() {
                break;
            }
        }
        if !follow {
            return Ok(());
        }
        context.block_on(async {
            let mut subscription = client.follow(filter)?;
            while !context.out.is_closed() {
                tokio::select! {
                    events = subscription.next() => print(&events?),
                    () = reader_gone() => break,
                }
            }
            Ok(())
        })
    }
}

/// The `after` that leaves the last `count` matches.
fn position_before_last(client: &Client, mut filter: Filter, mut count: usize) -> Result<Option<u64>> {
    filter.newest_first = true;
    loop {
        filter.limit = Some(count.saturating_add(1).min(PAGE_EVENTS));
        let page = client.send(ListEvents(filter.clone()))?;
        match (page.events.get(count), page.next) {
            (Some(event), _) => return Ok(Some(event.position)),
            (None, None) => return Ok(filter.after),
            (None, next) => (filter.before, count) = (next, count - page.events.len()),
        }
    }
}

/// Returns once standard output is a pipe that nobody reads, so that `| head -1` ends on a quiet ledger.
async fn reader_gone() {
    let stdout = std::io::stdout().as_fd().try_clone_to_owned();
    match stdout.and_then(tokio::net::unix::pipe::Sender::from_owned_fd_unchecked) {
        Ok(stdout) => _ = stdout.ready(tokio::io::Interest::ERROR).await,
        Err(_not_a_pipe) => std::future::pending().await,
    }
}

fn row(event: &Event) -> Vec<Cell> {
    let subject = match &event.stream {
        Stream::Job(id) | Stream::Run(id) => id.plain(),
        Stream::Ledger => "-".styled(DIM),
    };
    let revision =
        event.job_id().and(event.revision).map(|revision| format!("r{revision}")).unwrap_or_default();
    let mut effects: Vec<String> = Vec::new();
    if event.kind == EventType::Changed {
        effects.extend(event.paths.iter().take(PATHS_SHOWN_MAX).cloned());
        let more = event.paths.len().saturating_sub(PATHS_SHOWN_MAX);
        effects.extend((more > 0).then(|| format!("and {more} more")));
    }
    // Under a rule, an approval may not be the last that is needed.
    let is_under_rule = event.terms.is_some() && event.kind == EventType::Approved;
    if is_under_rule || matches!(event.kind, EventType::Changed | EventType::Expired) {
        effects.extend(event.approval.map(|approval| format!("(approval {approval})")));
    }
    effects.extend(declared(&event.content));
    if event.kind == EventType::Finished {
        effects.extend(event.phase.map(|phase| phase.to_string()));
    }
    effects.extend(event.state.map(|state| state.to_string()));
    vec![
        event.position.styled(DIM),
        time(event.at),
        subject,
        revision.plain(),
        state(event.kind),
        (&event.actor).plain(),
        (&event.layer).styled(DIM),
        (&event.reason).plain(),
        effects.join(" ").styled(PATH),
    ]
}

/// What an event of the ledger's own stream is about.
fn declared(content: &Content) -> Option<String> {
    match content {
        Content::Capability { pin, .. } => Some(short_pin(pin)),
        Content::Workflow { name, .. } => Some(name.clone()),
        Content::Token { token } => Some(format!("{} for {}", token.token_id, token.actor)),
        Content::Revocation { token_id } => Some(token_id.clone()),
        Content::Artifact { sha256, .. } => Some(format!("{sha256:.12}")),
        _ => None,
    }
}

/// Checks the layer of a filter, so that a misspelt one does not pass for one without events. An earlier policy may
/// have had other layers.
fn check_layer(client: &Client, layer: &str) -> Result<()> {
    let Err(unknown) = client.send(GetPolicy::default())?.check_layer(layer) else { return Ok(()) };
    let any = Filter { layer: Some(layer.to_owned()), limit: Some(1), ..Filter::default() };
    let is_known =
        [ADMIN, APPROVER, LEDGER].contains(&layer) || !client.send(ListEvents(any))?.events.is_empty();
    if is_known { Ok(()) } else { Err(unknown) }
}
