//! The circuits on a link's path, and the capacity that they leave it.

use std::collections::HashMap;

use ledger::model::text;
use ledger::model::traffic::Rate;
use serde_json::Value;
use terminal::units;

use super::api::{id, word};
use crate::import::document::items;
use crate::import::inventory::{Inventory, Keys, capacity};

pub const FIELDS: [&str; 5] = ["cid", "status", "commit_rate", "termination_a", "termination_z"];
const OUT_OF_SERVICE: [&str; 4] = ["planned", "provisioning", "offline", "decommissioned"];

/// What a cable leads through, and to.
#[derive(Default)]
pub struct Path {
    /// Their ids, in order.
    pub circuits: Vec<u64>,
    /// The last thing on it.
    pub end: Value,
}

/// A trace does not name the types of its ends.
pub fn is_in(list: &str, record: &Value) -> bool {
    word(&record["url"]).trim_end_matches('/').rsplit('/').nth(1) == Some(list)
}

impl Path {
    pub fn of(trace: &Value) -> Self {
        let mut path = Self::default();
        for segment in items(trace) {
            let ends = items(&segment[0]).chain(items(&segment[2]));
            for circuit in ends.filter_map(|end| end["circuit"]["id"].as_u64()) {
                path.circuits.extend((!path.circuits.contains(&circuit)).then_some(circuit));
            }
            path.end = segment[2][0].clone();
            // The trace goes on through a bridge, but the link ends here.
            if is_in("interfaces", &path.end) {
                break;
            }
        }
        path
    }
}

/// NetBox has kb/s.
fn bits(kilobits: &Value) -> Option<u64> {
    kilobits.as_u64()?.checked_mul(1000).filter(|&bits| bits > 0)
}

/// As it is set, or else by its type, such as `100gbase-x-qsfp28`.
fn speed(interface: &Value) -> Option<u64> {
    bits(&interface["speed"]).or_else(|| Some(units::rate(word(&interface["type"]["value"])).ok()?.0))
}

pub struct Circuits {
    pub all: HashMap<u64, Value>,
    /// The first link on each.
    pub carried: HashMap<u64, u64>,
}

fn sides(circuit: &Value) -> [&Value; 2] {
    ["termination_a", "termination_z"].map(|side| &circuit[side])
}

/// The least of its committed rate and its ports' speeds.
fn rate(circuit: &Value, inventory: &mut Inventory) -> Option<u64> {
    let speeds = sides(circuit).into_iter().filter_map(|side| bits(&side["port_speed"]));
    let why = match speeds.chain(bits(&circuit["commit_rate"])).min() {
        None => "it has no committed rate or port speed",
        Some(..8000) => "its rate, which NetBox has in kb/s, is too low to be true",
        rate => return rate,
    };
    inventory.note(word(&circuit["cid"]), &format!("{why}, so its capacity is taken to be its port's"));
    None
}

/// Of the circuit that sets a link's capacity.
fn note_doubts(circuit: &Value, rate: u64, inventory: &mut Inventory) {
    let about = format!("{} ({})", word(&circuit["cid"]), text::rate(Rate(rate)));
    if bits(&circuit["commit_rate"]) == Some(rate) {
        inventory.note(&about, "its capacity is its committed rate; correct that if it can burst");
    }
    if sides(circuit).iter().filter_map(|side| bits(&side["upstream_speed"])).any(|upstream| upstream < rate) {
        inventory.note(&about, "it is slower upstream, but a link has one capacity, so that way it will not look full");
    }
}

impl Circuits {
    /// The keys of the link on `path` from `interface`, or why it is left out.
    pub fn keys(&mut self, path: &Path, interface: &Value, inventory: &mut Inventory) -> Result<Keys, String> {
        let mut rates = Vec::new();
        let mut cids = Vec::new();
        for own in &path.circuits {
            let circuit = self.all.get(own).ok_or("the token may not view its circuit")?;
            let status = word(&circuit["status"]["value"]);
            if OUT_OF_SERVICE.contains(&status) {
                return Err(format!("its circuit's status is {status}"));
            }
            if *self.carried.entry(*own).or_insert(id(interface)) != id(interface) {
                inventory.note(word(&circuit["cid"]), "it carries several links, and each is judged alone");
            }
            rates.extend(rate(circuit, inventory).map(|rate| (rate, circuit)));
            cids.push(word(&circuit["cid"]));
        }
        // A circuit that is faster than the port does not make the port faster.
        rates.retain(|&(rate, _)| speed(interface).is_none_or(|speed| rate <= speed));
        let slowest = rates.into_iter().min_by_key(|&(rate, _)| rate);
        slowest.inspect(|&(rate, circuit)| note_doubts(circuit, rate, inventory));
        let circuit = (!cids.is_empty()).then(|| ("circuit", text::bounded(&cids.join(" + "))));
        Ok(slowest.map(|(rate, _)| ("capacity", capacity(rate))).into_iter().chain(circuit).collect())
    }
}
