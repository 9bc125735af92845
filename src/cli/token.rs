//! `jobledger token`

use super::Context;
use super::text::{BAD, Cell, DIM, Styled, time};
use crate::Result;
use crate::api::{CreateToken, ListTokens, RevokeToken};
use crate::contract::{self, Span};
use crate::value::{Digest, Time};

/// Make, list and revoke the tokens that a server accepts
#[derive(clap::Args)]
#[command(after_help = "Examples:
  export JOBLEDGER_TOKEN=$(jobledger token create --actor planner-bot --role materializer --expires 30d)
  jobledger token list
  jobledger token revoke 3f9a1c0b77de --reason \"the bot is retired\"")]
pub(super) struct TokenArgs {
    #[command(subcommand)]
    action: TokenCommand,
}

#[derive(clap::Subcommand)]
enum TokenCommand {
    /// Make a token and print its secret, which is stored only as a hash
    Create {
        /// The name under which the token's events are recorded
        #[arg(long, value_name = "NAME")]
        actor: String,
        /// A layer, or approver, approver:GROUP, reader, caller, run:WORKFLOW, worker:QUEUE or admin. Repeat it for
        /// several
        #[arg(long, required = true, value_delimiter = ',')]
        role: Vec<String>,
        /// When it stops working: a length of time such as 30d, or a date and time
        #[arg(long, value_name = "WHEN", value_parser = expiry)]
        expires: Option<Time>,
        #[command(flatten)]
        why: TokenReasonArgs,
    },
    /// List the tokens that have not been revoked
    List,
    /// End a token at once
    Revoke {
        /// The token's id, or the token itself
        token: String,
        #[command(flatten)]
        why: TokenReasonArgs,
    },
}

#[derive(clap::Args)]
struct TokenReasonArgs {
    /// Why, for whoever audits this later
    #[arg(long, short = 'm', value_name = "TEXT")]
    reason: Option<String>,
    /// An idempotency key: the same command again records nothing
    #[arg(long)]
    key: Option<String>,
}

impl TokenArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        match self.action {
            TokenCommand::Create { actor, role, expires, why: TokenReasonArgs { reason, key } } => {
                let request = CreateToken {
                    actor,
                    roles: role.into_iter().collect(),
                    expires_at: expires,
                    reason,
                    key,
                };
                // Here `--actor` names the token's holder, not who is making it.
                let made = context.client_as(|| context.login())?.send(request)?;
                context.out.print(&made, |text| {
                    let told = format!(
                        "made token {} for {}; it is shown only this once",
                        made.grant.token_id, made.grant.actor
                    );
                    context.out.note(|note| _ = note.line(told.styled(DIM)));
                    text.line(&made.token);
                });
            }
            TokenCommand::List => {
                let tokens = context.client()?.send(ListTokens {})?;
                context.out.list(&tokens, "tokens", &["ID", "ACTOR", "ROLES", "EXPIRES"], row);
            }
            TokenCommand::Revoke { token, why: TokenReasonArgs { reason, key } } => {
                let token_id =
                    if token.starts_with("jl_") { contract::Token::id_of(&Digest::of(token)) } else { token };
                let revoked =
                    context.client()?.send(RevokeToken { token_id: token_id.clone(), reason, key })?;
                context.out.print(&revoked, |text| _ = text.add("revoked token ").line(token_id));
            }
        }
        Ok(())
    }
}

fn expiry(text: &str) -> Result<Time> {
    let from_now =
        |Span(span)| chrono::Utc::now().checked_add_signed(chrono::TimeDelta::from_std(span).ok()?);
    text.parse()
        .ok()
        .and_then(from_now)
        .map_or_else(|| super::inputs::first_moment(text), |moment| Ok(moment.into()))
}

fn row(token: &contract::Token) -> Vec<Cell> {
    let expiry = match token.expires_at {
        _ if token.has_expired(chrono::Utc::now().into()) => "expired".styled(BAD),
        Some(moment) => time(moment),
        None => "never".styled(DIM),
    };
    let roles: Vec<&str> = token.roles.iter().map(String::as_str).collect();
    vec![(&token.token_id).plain(), (&token.actor).plain(), roles.join(",").plain(), expiry]
}
