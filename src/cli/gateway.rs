//! `jobledger gateway`

use std::ffi::OsString;
use std::path::Path;

use super::Context;
use super::drive::Signals;
use crate::api::{Client, ListCalls, Service};
use crate::contract::{Id, McpTool, Requirement};
use crate::engine::mcp::McpServer;
use crate::engine::{Mask, Notifier, ServerCommand};
use crate::server::gateway::{GatewaySettings, Mode, Origin, Recording, Replay, serve_stdio};
use crate::{Result, value};

/// The words that start many a server, and so name none.
const LAUNCHERS: [&str; 17] = [
    "bash", "bun", "bunx", "deno", "dlx", "docker", "env", "node", "npx", "pipx", "pnpm", "python",
    "python3", "run", "sh", "uv", "uvx",
];
/// Leaves room for a time in the name of a session.
const DEFAULT_NAME_CHARS_MAX: usize = 30;

/// Stand in front of an MCP server, to record each call of a tool and hold it for approval
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger gateway --name files --allow 'read_*' -- mcp-server-filesystem notes
  jobledger gateway --name files --session monday -- mcp-server-filesystem notes
  jobledger gateway --replay monday

Put it in an MCP client's settings, in place of the server's command. It speaks on standard input and output.")]
pub(super) struct GatewayArgs {
    /// The server's name in the ledger, where a tool is mcp.NAME.TOOL; by default, that of its program or package
    #[arg(long)]
    name: Option<String>,
    /// A tool whose calls need no approval, or a pattern with *
    #[arg(long, value_name = "TOOL", value_delimiter = ',')]
    allow: Vec<String>,
    /// A tool that is neither offered nor called, or a pattern with *. It goes before --allow
    #[arg(long, value_name = "TOOL", value_delimiter = ',')]
    deny: Vec<String>,
    /// The rule by which calls of the other tools are approved, such as '{group: sre, count: 2}'
    #[arg(long, value_name = "RULE", value_parser = rule)]
    approval: Option<Requirement>,
    /// The session that the calls are recorded in; by default, a new one
    #[arg(long, value_name = "ID")]
    session: Option<Id>,
    /// Answer calls with the results of this session, and make none. It fails if the calls differ
    #[arg(long, value_name = "SESSION", conflicts_with = "session")]
    replay: Option<Id>,
    /// Let a replay's calls come in any order
    #[arg(long, requires = "replay")]
    any_order: bool,
    /// The server's program and its arguments. A replay needs it only for what is not a call
    #[arg(last = true, required_unless_present = "replay", value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl GatewayArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self { name, allow, deny, approval, session, replay, any_order, command } = self;
        let server = McpServer { allow, deny, approval, ..McpServer::default() };
        server.check_access()?;
        name.as_deref().map_or(Ok(()), McpTool::check_server_name)?;
        session.as_ref().map_or(Ok(()), Id::check_new)?;
        let service = match context.url() {
            Some(_) => None,
            None => Some(Service::new(context.ledger()?.clone())),
        };
        let client = match &service {
            Some(service) => Client::local(service.clone(), context.actor()?),
            None => context.client()?,
        };
        context.block_on(async {
            let mut signals = Signals::listen()?;
            let mut recording = None;
            let (name, mode) = match replay {
                Some(session) => {
                    let recorded = recording.insert(Recording::read(&client, &session, name).await?);
                    (recorded.server.clone(), Mode::Replay(Replay::new(session, any_order)))
                }
                None => {
                    let name = name.unwrap_or_else(|| default_name(&command));
                    let mode = Mode::record(session, &name)?;
                    if let Mode::Record { session, .. } = &mode {
                        // A wrong address or token shows now, and not at the first call.
                        let first = ListCalls {
                            session: Some(session.clone()),
                            limit: Some(1),
                            ..ListCalls::default()
                        };
                        client.send_async(first).await?;
                        let note = format!("recording the calls of `{name}` in the session {session}");
                        context.out.note(|text| _ = text.line(note));
                    }
                    (name, mode)
                }
            };
            let (link, mask) = match recording {
                Some(recording) if command.is_empty() => (recording.stand_in(), Mask::default()),
                Some(_) | None => ServerCommand(command).link(&name)?,
            };
            let settings = GatewaySettings { client, name, server, origin: Origin::Command, mode, mask };
            // With no server, nobody else would announce the calls that wait.
            let notifier = match (&service, &settings.mode) {
                (Some(service), Mode::Record { .. }) => {
                    Some(Notifier::start(service.supervisor().await?).await?)
                }
                (None, _) | (_, Mode::Replay(_)) => None,
            };
            let served = serve_stdio(settings, link, signals.next()).await;
            if let Some(notifier) = notifier {
                for error in notifier.finish().await {
                    context.out.note(|text| _ = text.line(format_args!("warning: {error}")));
                }
            }
            if let Some(service) = service {
                service.stop().await;
            }
            served
        })
    }
}

fn rule(typed: &str) -> Result<Requirement> {
    value::from_value(&value::parse_document(typed.as_bytes(), "--approval")?)
}

/// The name comes from the command, since a server that named itself could shed its accepted definitions.
fn default_name(command: &[OsString]) -> String {
    let words = command.iter().filter(|word| !word.as_encoded_bytes().starts_with(b"-"));
    let mut names =
        words.filter_map(|word| Path::new(word).file_name()?.to_str()?.split(['.', '@', ':', '=']).next());
    let name = names.find(|name| !LAUNCHERS.contains(name) && McpTool::check_server_name(name).is_ok());
    format!("{:.DEFAULT_NAME_CHARS_MAX$}", name.unwrap_or("server"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_named_after_its_program_or_package() {
        for (command, name) in [
            ("npx -y @acme/server-tides@1.2 /srv", "server-tides"),
            ("/usr/bin/python3.12 tools/tides.py", "tides"),
            ("docker run -i --rm acme/tides:2", "tides"),
            ("./9", "server"),
        ] {
            assert_eq!(default_name(&command.split(' ').map(OsString::from).collect::<Vec<_>>()), name);
        }
    }
}
