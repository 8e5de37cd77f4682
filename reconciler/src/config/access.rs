//! How a switch is reached and read: the keys that `[switch_defaults]` can give too.

use std::time::Duration;

use switch_clients::gnmi::{self, Fingerprint, Login, Tls, Trust};
use switch_clients::profile::Profile;
use switch_clients::snmp::{self, AuthProtocol, PrivProtocol};
use switch_clients::target::{Protocol, Target, check_address};
use switch_clients::tunnel::Identity;
use terminal::units;

use super::names::label;
use super::reader::Table;

const TLS_KEYS: [&str; 5] = ["ca_file", "fingerprint", "cert_file", "key_file", "tls_name"];
const LOGIN_KEYS: [&str; 3] = ["tls", "username", "password_file"];
const V3_KEYS: [&str; 6] =
    ["snmp_user", "snmp_auth", "snmp_auth_file", "snmp_privacy", "snmp_privacy_file", "snmp_context"];

/// A default that does not apply to a switch is no mistake, but a key of its own is.
fn refuse_unused(table: &Table, keys: &[&str], why: &str) {
    for (key, line) in keys.iter().filter_map(|key| Some((key, table.own(key)?))) {
        table.file.refuse(line, format!("{why}, so {key} would not be used"));
    }
}

fn both_or_neither(table: &Table, keys: [(&str, &str); 2]) {
    if keys.iter().any(|(key, _)| table.has(key)) {
        keys.iter().for_each(|(key, example)| table.require(key, example));
    }
}

fn by_gnmi(table: &mut Table) -> gnmi::Access {
    let verify = table.text("tls", |text| match text.trim().to_lowercase().as_str() {
        "verify" => Ok(true),
        "off" => Ok(false),
        _ => Err(format!("\"{text}\" is neither \"verify\" nor \"off\"")),
    });
    let (ca_file, pinned) = (table.path("ca_file"), table.text("fingerprint", Fingerprint::parse));
    let tls = Tls {
        trust: pinned.map_or(Trust::Authority(ca_file), |pinned| Trust::Pinned(pinned.value)),
        name: table.text("tls_name", label).map(|at| at.value),
        identity: table.path("cert_file").zip(table.path("key_file")),
    };
    let login = table.text("username", |text| Ok(text.to_owned())).zip(table.path("password_file"));
    gnmi::Access {
        tls: verify.is_none_or(|verify| verify.value).then_some(tls),
        login: login.map(|(username, password_file)| Login { username: username.value, password_file }),
        tunnel: None,
    }
}

fn by_snmp(table: &mut Table) -> snmp::Access {
    let (community, user) = (table.path("community_file"), table.text("snmp_user", label));
    let authentication = table.text("snmp_auth", snmp::authentication).map_or(AuthProtocol::Sha1, |at| at.value);
    let cipher = table.text("snmp_privacy", snmp::privacy).map_or(PrivProtocol::Aes128, |at| at.value);
    let [password, key] = ["snmp_auth_file", "snmp_privacy_file"].map(|key| table.path(key));
    let context = table.text("snmp_context", snmp::context);
    match user.filter(|_| table.own("community_file").is_none()) {
        Some(user) => snmp::Access::User {
            name: user.value,
            authentication: (authentication, password.unwrap_or_default()),
            privacy: key.map(|key| (cipher, key)),
            context: context.map(|at| at.value).unwrap_or_default(),
        },
        None => snmp::Access::Community(community.unwrap_or_default()),
    }
}

fn check_gnmi(table: &Table, access: &gnmi::Access) {
    refuse_unused(table, &[&V3_KEYS[..], &["community_file"]].concat(), "it is read by gNMI");
    both_or_neither(table, [("username", "\"reconcile\""), ("password_file", "\"/etc/reconcile/switch.password\"")]);
    match &access.tls {
        None => refuse_unused(table, &TLS_KEYS, "tls is off"),
        Some(tls) => {
            both_or_neither(
                table,
                [("cert_file", "\"/etc/reconcile/client.pem\""), ("key_file", "\"/etc/reconcile/client.key\"")],
            );
            refuse_unused(
                table,
                if matches!(tls.trust, Trust::Pinned(_)) { &["ca_file"] } else { &[] },
                "it has a fingerprint",
            );
        }
    }
}

fn check_snmp(table: &Table, access: &snmp::Access) {
    refuse_unused(table, &[&TLS_KEYS[..], &LOGIN_KEYS].concat(), "it is read by SNMP");
    match access {
        snmp::Access::Community(_) => {
            table.require("community_file", "\"/etc/reconcile/snmp.community\", or else snmp_user for version 3");
            refuse_unused(table, &V3_KEYS, "it is read with a community");
        }
        snmp::Access::User { .. } => {
            table.require("snmp_auth_file", "\"/etc/reconcile/snmp.password\"");
            table.own("snmp_privacy").inspect(|_| table.require("snmp_privacy_file", "\"/etc/reconcile/snmp.key\""));
        }
    }
}

fn habits(table: &mut Table) -> (Option<&'static Profile>, Option<Duration>) {
    let profile =
        |text: &str| if text.eq_ignore_ascii_case("detected") { Ok(None) } else { Profile::named(text).map(Some) };
    let age = |text: &str| {
        let age = if text.trim() == "0s" { Duration::ZERO } else { units::duration(text)? };
        if age <= Duration::from_mins(5) { Ok(age) } else { Err(format!("{text} is not from 0s to 5m")) }
    };
    (table.text("profile", profile).and_then(|at| at.value), table.text("cache_age", age).map(|at| at.value))
}

/// Finds the mistakes in the defaults, even in those that no switch uses.
pub fn check_defaults(table: &mut Table) {
    drop((by_gnmi(table), by_snmp(table), habits(table)));
}

pub fn target(table: &mut Table, interval: Duration) -> Target {
    let [by_grpc, by_udp] =
        ["gnmi", "snmp"].map(|key| table.text(key, |text| check_address(text.trim())).map(|at| at.value));
    let tunnel = table.text("tunnel", Identity::parse).map(|at| at.value);
    let by_tunnel = tunnel.as_ref().map(|identity| format!("tunnel {identity}"));
    let (gnmi, snmp, (profile, cache_age)) = (by_gnmi(table), by_snmp(table), habits(table));
    let protocol = if table.own("snmp").is_some() {
        refuse_unused(table, &["gnmi", "tunnel"], "it has snmp too");
        check_snmp(table, &snmp);
        Protocol::Snmp(snmp)
    } else if table.own("tunnel").is_some() {
        refuse_unused(table, &["gnmi"], "it has a tunnel too");
        check_gnmi(table, &gnmi);
        // No password is sent before the tunnel's own certificate has been checked.
        let within =
            |tls: Tls| if tls.trust == Trust::Authority(None) { Tls { trust: Trust::Anyone, ..tls } } else { tls };
        Protocol::Gnmi(gnmi::Access { tls: gnmi.tls.map(within), login: gnmi.login, tunnel })
    } else {
        table.require("gnmi", "\"198.18.0.11:6030\", or else snmp");
        check_gnmi(table, &gnmi);
        Protocol::Gnmi(gnmi)
    };
    Target { address: by_udp.or(by_tunnel).or(by_grpc).unwrap_or_default(), protocol, profile, cache_age, interval }
}
