//! Which of NetBox's devices are switches.

use clap::Args;

use super::inventory::slug;

const USUAL: [&str; 7] = ["switch", "router", "leaf", "spine", "tor", "core", "border"];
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
        match &self.named[..] {
            [] => role.split(['-', '_']).any(is_usual),
            named => named.iter().any(|wanted| slug(wanted).to_lowercase() == role),
        }
    }
}
