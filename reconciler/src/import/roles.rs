//! Which of NetBox's devices are switches.

use clap::Args;

use super::inventory::slug;

const USUAL: [&str; 7] = ["switch", "router", "leaf", "spine", "tor", "core", "border"];
/// A switch of these kinds carries no packets.
const OTHER_KINDS: [&str; 5] = ["kvm", "console", "power", "pdu", "transfer"];
pub const OTHER_ROLE: &str = "devices in this role are left out; for switches, name each of their roles with --role";

#[derive(Args, Default)]
pub struct Roles {
    /// A NetBox device role; may be repeated [default: those with switch, router, leaf, spine, tor, core or border]
    #[arg(long = "role", value_name = "SLUG")]
    pub named: Vec<String>,
}

impl Roles {
    /// By its slug or its name.
    pub fn have(&self, role: &str) -> bool {
        let role = slug(role).to_lowercase();
        let is_usual = |word: &str| {
            USUAL.iter().any(|usual| word.strip_prefix(usual).is_some_and(|rest| ["", "s", "es"].contains(&rest)))
        };
        let words = || role.split(['-', '_']);
        match &self.named[..] {
            [] => words().any(is_usual) && !words().any(|word| OTHER_KINDS.contains(&word)),
            named => named.iter().any(|wanted| slug(wanted).to_lowercase() == role),
        }
    }
}
