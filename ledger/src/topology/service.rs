//! A service, as the configuration declares it.

use serde::{Deserialize, Serialize};

use crate::model::owner::{Kind, Owner};

/// A program that moves bytes for others. Whichever of `uid`, `program` and `unit` it has must all fit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    pub name: String,
    pub uid: Option<u32>,
    pub program: Option<String>,
    pub unit: Option<String>,
    /// Of its hosts that have no agent and are on no known port.
    pub site: Option<String>,
}

impl Service {
    pub(crate) fn is(&self, owner: &Owner) -> bool {
        // "mirrord.py" for "python3 mirrord.py", and "mirror" for "mirror.service".
        let program = self
            .program
            .as_ref()
            .map(|name| owner.program.as_ref().is_some_and(|own| own == name || own.rsplit(' ').next() == Some(name)));
        let unit = self.unit.as_ref().map(|name| {
            owner.unit.as_ref().is_some_and(|own| own == name || own.strip_suffix(".service") == Some(name))
        });
        let fits = [self.uid.map(|uid| owner.uid == Some(uid)), program, unit];
        owner.kind == Kind::Process
            && owner.through.is_none()
            && fits.contains(&Some(true))
            && !fits.contains(&Some(false))
    }
}
