//! Who may ask and who may change: `[[token]]`, `[sign_on]` and `no_login`.

use std::path::PathBuf;

use jiff::Timestamp;
use ledger::model::time::Time;
use reqwest::header::HeaderName;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wire::secret::Hash;

use super::reader::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "LoginRole")]
pub enum Role {
    Viewer,
    Operator,
}

impl Role {
    pub fn name(self) -> &'static str {
        ["viewer", "operator"][self as usize]
    }
}

pub struct Token {
    pub name: String,
    pub role: Role,
    pub hash: Hash,
    pub expires: Option<Time>,
}

/// A proxy that has signed people on, and proves itself with a secret.
pub struct SignOn {
    pub secret_file: PathBuf,
    pub user_header: HeaderName,
    pub groups_header: Option<HeaderName>,
    /// Users, and groups after `group:`. Anybody else is a viewer.
    pub operators: Vec<String>,
}

#[derive(Default)]
pub struct Logins {
    pub tokens: Vec<Token>,
    pub sign_on: Option<SignOn>,
    /// A server that has had logins is to do without again.
    pub no_login: bool,
}

impl Logins {
    pub const NONE_LEFT: &str = "the last login was removed, so nobody is let in; add a [[token]] from \
        `reconcile token NAME`, or set no_login = true to let in root and the server's user and group, and reload";

    pub fn are_given(&self) -> bool {
        !self.tokens.is_empty() || self.sign_on.is_some()
    }

    /// Whether a login is needed. `None` leaves that as it was, so that removing the last one lets nobody in.
    pub fn policy(&self) -> Option<bool> {
        if self.are_given() { Some(true) } else { self.no_login.then_some(false) }
    }

    /// For the audit log.
    pub fn describe(&self) -> String {
        let tokens = self.tokens.iter().map(|token| format!("{} ({})", token.name, token.role.name()));
        let proxy = self.sign_on.iter().map(|proxy| format!("sign-on (operators: {})", proxy.operators.join(" ")));
        let waived = self.no_login.then(|| "none needed (no_login)".into());
        let all: Vec<String> = tokens.chain(proxy).chain(waived).collect();
        format!("logins: {}", if all.is_empty() { "none".into() } else { all.join(", ") })
    }
}

fn token(mut table: Table, earlier: &[Token]) -> Option<Token> {
    [("name", "\"grafana\""), ("role", "\"viewer\""), ("sha256", "\"...\", from `reconcile token NAME`")]
        .into_iter()
        .for_each(|(key, example)| table.require(key, example));
    let name = table.text("name", |text| wire::check_name(text).map(|()| text.to_owned()).map_err(String::from));
    let role = table.text("role", |text| {
        let found = [Role::Viewer, Role::Operator].into_iter().find(|role| role.name() == text);
        found.ok_or_else(|| "write viewer or operator".into())
    });
    // What was written may be the token itself, so it is not repeated.
    let hash = table.text("sha256", |text| match hex::decode(text).ok().and_then(|bytes| Hash::try_from(bytes).ok()) {
        Some(hash) if earlier.iter().any(|token| token.hash == hash) => Err("another token has this too".into()),
        hash => hash.ok_or_else(|| "write the 64 hexadecimal digits that `reconcile token NAME` prints".into()),
    });
    let expires = table.text("expires", |text| {
        text.parse::<Timestamp>().map(Time::from).map_err(|_| "write it like \"2027-06-30T00:00:00Z\"".into())
    });
    Some(Token { name: name?.value, role: role?.value, hash: hash?.value, expires: expires.map(|at| at.value) })
}

fn sign_on(mut table: Table) -> Option<SignOn> {
    table.require("secret_file", "\"/etc/reconcile/proxy.secret\"");
    table.require("user_header", "\"X-Forwarded-User\"");
    let [user_header, groups_header] = ["user_header", "groups_header"].map(|key| {
        table.text(key, |text| text.parse().map_err(|_| "that is no header's name".into())).map(|at| at.value)
    });
    let operators = table.items("operators", |text| Ok(text.to_owned())).into_iter().map(|at| at.value).collect();
    Some(SignOn { secret_file: table.path("secret_file")?, user_header: user_header?, groups_header, operators })
}

pub fn read(top: &mut Table) -> Logins {
    let mut logins = Logins {
        tokens: Vec::new(),
        sign_on: top.section("sign_on").and_then(sign_on),
        no_login: top.flag("no_login"),
    };
    for table in top.sections("token") {
        logins.tokens.extend(token(table, &logins.tokens));
    }
    if let Some(line) = top.own("no_login").filter(|_| logins.no_login && logins.are_given()) {
        top.file.refuse(line, "no_login: there is a [[token]] or [sign_on], so a login is needed; remove this line");
    }
    logins
}
