//! The command line. Each command turns arguments into requests and renders the replies.

mod answer;
mod append;
mod approve;
mod arguments;
mod artifact;
mod attempts;
mod backup;
mod blame;
mod cancel;
mod capability;
mod check;
mod checkpoint;
mod claim;
mod completions;
mod consistency;
mod context;
mod create;
mod debug;
mod diff;
mod drive;
mod erase;
mod experiment;
mod filters;
mod finish;
mod fork;
mod gateway;
mod graph;
mod heartbeat;
mod history;
mod init;
mod inputs;
mod jobs;
mod keygen;
mod log;
mod logs;
mod mcp;
mod named_files;
mod output;
mod policy;
mod problems;
mod prune;
mod queue;
mod receipt;
mod reject;
mod replay;
mod resume;
mod review;
mod revoke;
mod run;
mod runs;
mod schema;
mod search;
mod serve;
mod show;
mod signal;
mod start;
mod status;
mod stubs;
mod text;
mod token;
mod tools;
mod trace;
mod usage;
mod verify;
mod wait_notes;
mod workflow;
mod worktree;
mod write;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand, error::ErrorKind};

use crate::{Class, Code, Error, Result};
use context::{Context, Globals};
use output::Output;

/// An append-only ledger of job contracts, and a workflow engine that runs on it
#[derive(Parser)]
#[command(
    name = "jobledger",
    version,
    max_term_width = 110,
    after_help = "Examples:
  jobledger init --example notes
  jobledger status episode-12
  jobledger help append

Exit status:
  0  done
  1  a fault, a failed verification or a run that did not succeed
  2  bad input, or not found
  3  revision conflict
  4  refused by a rule
  5  waiting for a person, a signal or a time"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: Globals,
}

/// Declares the commands, in the order in which help lists them. Each type has a `run` method.
macro_rules! commands {
    ($($variant:ident($args:ty),)*) => {
        #[derive(Subcommand)]
        enum Command { $($variant($args),)* }

        impl Command {
            fn run(self, context: &Context) -> Result<Exit> {
                match self { $(Self::$variant(args) => args.run(context).map(Exit::from),)* }
            }
        }
    };
}

commands! {
    Init(init::InitArgs),
    Policy(policy::PolicyArgs),
    Capability(capability::CapabilityArgs),
    Create(create::CreateArgs),
    Append(append::AppendArgs),
    Review(review::ReviewArgs),
    Approve(approve::ApproveArgs),
    Reject(reject::RejectArgs),
    Revoke(revoke::RevokeArgs),
    Queue(queue::QueueArgs),
    Start(start::StartArgs),
    Finish(finish::FinishArgs),
    Cancel(cancel::CancelArgs),
    Show(show::ShowArgs),
    Status(status::StatusArgs),
    Diff(diff::DiffArgs),
    Blame(blame::BlameArgs),
    Log(log::LogArgs),
    Jobs(jobs::JobsArgs),
    Usage(usage::UsageArgs),
    Trace(trace::TraceArgs),
    Search(search::SearchArgs),
    Artifact(artifact::ArtifactArgs),
    Verify(verify::VerifyArgs),
    Checkpoint(checkpoint::CheckpointArgs),
    Consistency(consistency::ConsistencyArgs),
    Receipt(receipt::ReceiptArgs),
    Keygen(keygen::KeygenArgs),
    Backup(backup::BackupArgs),
    Erase(erase::EraseArgs),
    Prune(prune::PruneArgs),

    // Workflows
    Check(check::CheckArgs),
    Graph(graph::GraphArgs),
    Schema(schema::SchemaArgs),

    // Runs
    Run(run::RunArgs),
    Resume(resume::ResumeArgs),
    Answer(answer::AnswerArgs),
    Signal(signal::SignalArgs),
    Replay(replay::ReplayArgs),
    Fork(fork::ForkArgs),
    Runs(runs::RunsArgs),
    Logs(logs::LogsArgs),
    Attempts(attempts::AttemptsArgs),
    Debug(debug::DebugArgs),
    Worktree(worktree::WorktreeArgs),
    Experiment(experiment::ExperimentArgs),

    // Agents
    Claim(claim::ClaimArgs),
    Heartbeat(heartbeat::HeartbeatArgs),
    Mcp(mcp::McpArgs),
    Gateway(gateway::GatewayArgs),
    Tools(tools::ToolsArgs),

    // The network
    Serve(serve::ServeArgs),
    Token(token::TokenArgs),
    Workflow(workflow::WorkflowArgs),

    Completions(completions::CompletionsArgs),
}

/// The process's exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Done = 0,
    /// A fault, a failed verification or a run that did not succeed.
    Failed = 1,
    BadInput = 2,
    Conflict = 3,
    Refused = 4,
    /// A run is waiting for a person, a signal or a time.
    Waiting = 5,
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let exit = match arguments::parse() {
        Ok(Cli { command, globals }) => {
            if !matches!(command, Command::Serve(_)) {
                wait_notes::show();
            }
            let context = Context::new(globals);
            let ended = command.run(&context).and_then(|exit| context.out.finish().map(|()| exit));
            ended.unwrap_or_else(|error| {
                context.out.error(&error);
                error.code().class().into()
            })
        }
        Err(usage) => report_usage(&usage),
    };
    ExitCode::from(exit as u8)
}

/// The exit status of a command that fails with this code.
pub fn exit_status(code: Code) -> u8 {
    Exit::from(code.class()) as u8
}

/// Prints the help or the version that was asked for, or else what is wrong with the arguments.
fn report_usage(usage: &clap::Error) -> Exit {
    let is_json = std::env::args_os().any(|argument| argument == "--json");
    let is_bare = usage.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand;
    if !usage.use_stderr() || is_bare && !is_json {
        _ = usage.print();
        return if is_bare { Exit::BadInput } else { Exit::Done };
    }
    let rendered = usage.render().to_string();
    let (message, rest) = if is_bare {
        ("a command is needed", "")
    } else {
        rendered.trim_start_matches("error: ").split_once("\n\n").unwrap_or((&rendered, ""))
    };
    let quotes_database =
        usage.context().any(|(_, part)| crate::ledger::may_name_database(&part.to_string()));
    let error = match std::error::Error::source(usage).and_then(|cause| cause.downcast_ref::<Error>()) {
        _ if quotes_database => Error::new(Code::BadInput, "a database's URL is out of place")
            .with_hint("put it in the variable JOBLEDGER"),
        Some(cause) => Error::new(cause.code(), message).with_hint(cause.hint()),
        None => Error::new(Code::BadInput, message).with_hint(usage_hint(rest)),
    };
    Output::new(is_json).error(&error);
    Exit::BadInput
}

/// The parser's own tip if it has one, or else the way to the command's help.
fn usage_hint(rendered: &str) -> String {
    if let Some(tip) = rendered.lines().find_map(|line| line.trim().strip_prefix("tip: ")) {
        return tip.to_owned();
    }
    let cli = Cli::command();
    match std::env::args_os().find_map(|argument| cli.find_subcommand(argument)) {
        Some(command) => format!("`jobledger help {}` has the options and examples", command.get_name()),
        None => "`jobledger help` lists the commands".to_owned(),
    }
}

impl From<()> for Exit {
    fn from((): ()) -> Self {
        Self::Done
    }
}

impl From<Class> for Exit {
    fn from(class: Class) -> Self {
        match class {
            Class::BadInput | Class::TooLarge | Class::NotFound => Self::BadInput,
            Class::Conflict => Self::Conflict,
            Class::Forbidden | Class::Refused => Self::Refused,
            Class::Unavailable | Class::Fault => Self::Failed,
        }
    }
}
