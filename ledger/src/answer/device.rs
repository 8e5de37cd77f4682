//! What is on a port, and the findings that lay a gap at its door.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::flows::Flow;
use super::{Confidence, Direction, Occupant};
use crate::topology::PortUse;

/// A finding about another link, in which a device is a suspect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Suspicion {
    /// Such as `F-2291`.
    pub finding: String,
    /// It is open or acknowledged.
    pub is_live: bool,
    pub summary: String,
    pub confidence: Confidence,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Device {
    #[serde(flatten)]
    pub occupant: Occupant,
    /// Of the findings in the span; the live ones first.
    pub suspect_in: Vec<Suspicion>,
}

impl From<&PortUse> for Occupant {
    fn from(declared: &PortUse) -> Self {
        Self {
            port: declared.at.to_string(),
            name: declared.name.clone(),
            role: Some(declared.role),
            has_agent: false,
            team: declared.team.clone(),
            addresses: declared.addresses.clone(),
        }
    }
}

impl Direction {
    /// How surely its gap is laid to a device, if at all: by the device's port, or by flow samples of its addresses.
    pub fn suspects(&self, device: &Occupant) -> Option<Confidence> {
        let is_its_flow =
            |Flow { ends, .. }: &Flow| [ends.source, ends.destination].iter().any(|end| device.addresses.contains(end));
        let by_port = self.suspects.iter().filter(|one| one.occupant.port == device.port).map(|one| one.confidence);
        let by_flow = self.leading_flow().filter(|flow| is_its_flow(flow)).map(|_| Confidence::Strong);
        by_port.chain(by_flow).min_by_key(|confidence| *confidence != Confidence::Strong)
    }
}
