//! Join tokens, revoked agents, and the audit log.

use ledger::model::time::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::store::{Deed, JoinToken};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewJoinToken {
    #[serde(flatten)]
    pub terms: JoinToken,
    /// It is shown only this once.
    pub token: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct JoinTokens {
    pub join_tokens: Vec<JoinToken>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Revoked {
    pub host: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Audit {
    #[serde(flatten)]
    pub span: Span,
    /// The latest first, and at most 1,000.
    pub entries: Vec<Deed>,
}
