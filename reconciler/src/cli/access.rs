//! The commands about who may ask and who may report.

use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use jiff::tz::TimeZone;
use ledger::model::text::printable;
use serde_json::json;
use terminal::{BadInput, now, print, print_json, units};
use wire::secret;

use super::{Cli, Time};
use crate::answers::access::{JoinTokens, NewJoinToken, Revoked};
use crate::api::access::Terms;
use crate::config::logins::Role;
use crate::render::access as show;
use crate::store::JoinToken;

#[derive(Subcommand)]
pub enum Command {
    /// Make a login token for a person or a script, and print the lines to add to the configuration; needs no server
    Token {
        /// Whose token it is; the audit log shows this name
        name: String,
        #[arg(long, default_value = "viewer")]
        role: Role,
        /// How long the token is valid [default: until it is removed from the configuration]
        #[arg(long = "for", value_name = "DURATION", value_parser = units::duration)]
        duration: Option<Duration>,
    },
    /// Make a token with which any number of agents can enrol, until it expires
    JoinToken {
        /// How long the token is valid; at most 366d
        #[arg(long = "for", value_name = "DURATION", value_parser = units::duration, default_value = "24h")]
        duration: Duration,
        /// Enrol only hosts whose names match this pattern, such as 'gpu-*'
        #[arg(long, value_name = "GLOB", default_value = "*")]
        names: String,
    },
    /// List the join tokens that are still valid
    JoinTokens {
        /// End this join token now. The agents that it enrolled keep working
        #[arg(long, value_name = "ID")]
        end: Option<String>,
    },
    /// Refuse an agent's credential and certificate, until a newer join token enrols it again
    Revoke { host: String },
    /// List who changed what, over the last 30 days unless a time is given
    Audit {
        /// Also list each agent's enrolment
        #[arg(long)]
        agents: bool,
        #[command(flatten)]
        time: Time,
    },
}

/// A new token, and its lines of configuration.
pub fn login(name: &str, role: Role, duration: Option<Duration>) -> (String, String) {
    let token = secret::make(secret::LOGIN);
    let expires = duration.map(|length| format!("expires = \"{}\"\n", (now() + length).floor(Duration::from_secs(1))));
    let (role, hash) = (role.name(), hex::encode(secret::hash(&token)));
    (
        token,
        format!(
            "[[token]]\nname = \"{name}\"\nrole = \"{role}\"\nsha256 = \"{hash}\"\n{}",
            expires.unwrap_or_default()
        ),
    )
}

impl Command {
    pub async fn run(&self, cli: &Cli, zone: &TimeZone) -> Result<()> {
        match self {
            Self::Token { name, role, duration } => {
                wire::check_name(name).map_err(|why| BadInput(why.into()))?;
                let (token, lines) = login(name, *role, *duration);
                if cli.json {
                    return print_json(&json!({ "token": token, "configuration": lines }));
                }
                terminal::remark!(
                    "The token, which is kept nowhere: {token}\nAdd this to the configuration, and reload the server:"
                );
                print(&format!("\n{lines}"))
            }
            Self::JoinToken { duration, names } => {
                let (terms, show) =
                    (Terms { names: names.clone(), expires_at: now() + *duration }, |made: &NewJoinToken| {
                        terminal::remark!(
                            "{} enrols {} until {:.0}. Give agents this line as --join-token-file:",
                            made.terms.id,
                            printable(&made.terms.names),
                            made.terms.expires_at.timestamp()
                        );
                        printable(&made.token) + "\n"
                    });
                cli.tell("join-tokens", &terms, show).await.map(drop)
            }
            Self::JoinTokens { end: None } => {
                cli.ask("join-tokens", &[], |all: &JoinTokens| show::join_tokens(&all.join_tokens, zone)).await
            }
            Self::JoinTokens { end: Some(id) } => {
                let show = |ended: &JoinToken| printable(&ended.id) + " enrols no more agents.\n";
                cli.tell("join-token/end", &json!({ "id": id }), show).await.map(drop)
            }
            Self::Revoke { host } => {
                let show =
                    |done: &Revoked| printable(&done.host) + " is revoked. A new join token can enrol it again.\n";
                cli.tell("agent/revoke", &Revoked { host: host.clone() }, show).await.map(drop)
            }
            Self::Audit { agents, time } => {
                let query = [time.explicit_query()?, vec![("agents", agents.to_string())]].concat();
                cli.ask("audit", &query, |answer| show::audit(answer, zone)).await
            }
        }
    }
}
