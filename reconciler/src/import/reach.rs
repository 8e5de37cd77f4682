//! How a switch is reached, from what an inventory says of it.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use switch_clients::profile::Profile;
use switch_clients::target::check_address;

pub const SNMP_PORT: u16 = 161;
pub const BY_SNMP: &str = "to be read by SNMP, since its platform has no profile";
/// What people write where there is no address.
const PLACEHOLDERS: [&str; 7] = ["tbd", "tba", "tbc", "dhcp", "none", "unknown", "na"];

/// `host`, with `port` if it has none. A prefix's length is dropped.
pub fn address(host: &str, port: Option<u16>) -> Result<String, String> {
    let ip = host.parse::<IpNet>().map(|net| net.addr()).or(host.parse::<IpAddr>());
    let is_bare = ip.is_ok() || !host.contains(':') || host.ends_with(']');
    let whole = match (ip, port) {
        (_, None) if is_bare => {
            return Err(format!(
                "\"{host}\" has no port; write it as HOST:PORT, or add a column for the port or the platform"
            ));
        }
        (Ok(ip), Some(port)) => SocketAddr::new(ip, port).to_string(),
        (Err(_), Some(port)) if is_bare => format!("{host}:{port}"),
        _ => host.into(),
    };
    // A URI's host may hold more than a name does, such as a variable or what a spreadsheet made of an address.
    let name = whole.rsplit_once(':').map_or("", |(name, _)| name);
    let is_name = wire::check_name(name).is_ok() && name.contains(char::is_alphabetic);
    let is_name = is_name && !PLACEHOLDERS.contains(&name.to_lowercase().as_str());
    if !is_name && !name.starts_with('[') && name.parse::<IpAddr>().is_err() {
        return Err(format!("\"{host}\" is neither an IP address nor a host's name"));
    }
    check_address(&whole)
}

/// The profile that a platform's name has in it, as "Arista EOS 4.30" and `dell-enterprise-sonic` do.
pub fn profile_of(platform: &str) -> Option<&'static Profile> {
    let words: Vec<&str> =
        platform.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).take(12).collect();
    let mut runs = (0..words.len()).flat_map(|first| (first..words.len()).rev().map(move |last| first..=last));
    // Many a system is some Linux, and is not for that reason counted as the kernel counts.
    runs.find_map(|run| {
        Profile::named(&words[run.clone()].concat()).ok().filter(|profile| profile.name != "linux" || *run.start() == 0)
    })
}
