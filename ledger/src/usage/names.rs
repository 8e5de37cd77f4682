//! The row that a claim counts in, when claims are listed by one thing.

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::answer::{ClaimRow, Grouping};
use crate::attribute::grouping::Teams;
use crate::model::owner::{Kind, Owner};
use crate::model::service_port::ServicePort;
use crate::model::traffic::add;
use crate::summary::owners::Owners;
use crate::summary::record::Way;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "UsageGrouping")]
pub enum By {
    #[default]
    User,
    Team,
    Program,
    Job,
    Port,
}

impl By {
    /// Those whose rates are stored, in the order of their columns.
    pub const STORED: [Self; 4] = [Self::User, Self::Program, Self::Job, Self::Port];

    pub fn name(self) -> &'static str {
        ["user", "team", "program", "job", "port"][self as usize]
    }

    /// Teams are summed from users when they are asked for.
    pub fn stored(self) -> Self {
        if self == Self::Team { Self::User } else { self }
    }

    pub fn grouping(self) -> Grouping {
        [Grouping::User, Grouping::Team, Grouping::Program, Grouping::Job, Grouping::Port][self as usize]
    }
}

/// These are stored with rates: add a field only at the end, and with a default.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "UsageName")]
pub struct Name {
    pub name: String,
    /// `process` for what programs moved.
    pub kind: Kind,
    /// A user's own name, or that of a job's user.
    pub user: Option<String>,
}

const NO_TEAM: &str = "no team";

impl Name {
    fn plain(name: impl Into<String>) -> Self {
        Self { name: name.into(), kind: Kind::Process, user: None }
    }

    /// What a list leaves out.
    pub fn others() -> Self {
        Self { name: "others".into(), kind: Kind::Other, user: None }
    }

    /// What a server moved for hosts whose agents were not running.
    pub fn unknown_asker() -> Self {
        Self { name: "no owner: agent not running".into(), kind: Kind::Unseen, user: None }
    }

    fn ownerless(kind: Kind) -> Self {
        let what = Owner::of_kind(kind).what();
        let name = match kind {
            Kind::Process => "unknown user".into(),
            _ if kind.is_the_links() => what,
            _ => format!("no owner: {what}"),
        };
        Self { name, kind, user: None }
    }

    /// `by` is one of those that are stored.
    pub fn of(row: &ClaimRow, by: By) -> Self {
        let owner = &row.owner;
        let user = || owner.user.clone().or_else(|| owner.uid.map(|uid| uid.to_string()));
        match by {
            _ if owner.kind == Kind::Other => Self::others(),
            _ if owner.kind.is_the_links() => Self::ownerless(owner.kind),
            By::User | By::Team => user().map_or_else(
                || Self::ownerless(owner.kind),
                |own| Self { user: Some(own.clone()), ..Self::plain(own) },
            ),
            By::Program => {
                let bare = Owner { program: owner.program.clone(), ..Owner::of_kind(owner.kind) };
                Self { name: bare.what(), kind: owner.kind, user: None }
            }
            By::Job => match owner.job.clone().or_else(|| owner.workload()) {
                Some(name) => Self { user: user(), ..Self::plain(name) },
                None if owner.kind == Kind::Process => Self::plain("no job"),
                None => Self::ownerless(owner.kind),
            },
            By::Port => Self::plain(ServicePort::label(row.port)),
        }
    }

    /// The names that a row's bytes count under, each with its part. A port is the same whoever asked.
    pub fn parts(row: &ClaimRow, by: By) -> impl Iterator<Item = (Self, u64)> + use<> {
        let for_unknown = if by == By::Port { 0 } else { row.for_unknown_bytes.min(row.bytes) };
        let own = (row.bytes > for_unknown).then(|| (Self::of(row, by), row.bytes - for_unknown));
        own.into_iter().chain((for_unknown > 0).then(|| (Self::unknown_asker(), for_unknown)))
    }

    /// The row that it counts in by `by`, if it is one by [`By::stored`].
    pub fn shown(self, by: By, teams: &Teams) -> Self {
        match &self.user {
            Some(user) if by == By::Team => Self::plain(teams.get(user).map_or(NO_TEAM, String::as_str)),
            _ => self,
        }
    }

    /// Of one that is shown by `by`.
    pub fn team(&self, by: By, teams: &Teams) -> Option<String> {
        if by == By::Team {
            return teams.values().find(|team| **team == self.name).cloned();
        }
        teams.get(self.user.as_ref()?).cloned()
    }
}

/// Bytes by the name that they are shown under.
pub type Amounts = HashMap<Name, u64>;

/// The bytes of each row of `owners`, which must have that grouping, with the name that they are shown under.
pub fn claims(owners: &Owners, by: By, teams: &Teams) -> impl Iterator<Item = (Name, u64)> {
    let parts = owners.ungrouped(Some(by.grouping())).flat_map(move |row| Name::parts(row, by.stored()));
    parts.map(move |(name, bytes)| (name.shown(by, teams), bytes))
}

pub fn add_claims(amounts: &mut Amounts, way: &Way, by: By, teams: &Teams) {
    claims(&way.claimed.owners, by, teams).for_each(|(name, bytes)| add(amounts.entry(name).or_default(), bytes));
}
