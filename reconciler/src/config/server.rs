//! The keys about the server itself.

use std::net::SocketAddr;
use std::time::Duration;

use ledger::samples::books::Timing;
use ledger::topology::Topology;
use reqwest::Url;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use terminal::units;

use super::reader::Table;
use super::{AgentListen, AgentTls, Config, Identity, TunnelListen};

fn address(text: &str) -> Result<SocketAddr, String> {
    let numeric = text.strip_prefix("localhost:").map_or_else(|| text.to_owned(), |port| format!("127.0.0.1:{port}"));
    numeric.parse().map_err(|_| format!("\"{text}\" is not ADDRESS:PORT, such as 127.0.0.1:8470"))
}

pub fn between(top: &mut Table, key: &'static str, least: &str, most: &str) -> Option<Duration> {
    let parse = |text: &str| {
        let duration = units::duration(text)?;
        let allowed = units::duration(least)?..=units::duration(most)?;
        if allowed.contains(&duration) { Ok(duration) } else { Err(format!("{text} is not from {least} to {most}")) }
    };
    top.text(key, parse).map(|at| at.value)
}

fn tls_with_clients(top: &mut Table, key: &'static str) -> Option<AgentTls> {
    let mut section = top.section(key)?;
    let Identity { cert_file, key_file } = files(&mut section);
    Some(AgentTls { cert_file, key_file, client_ca_file: section.path("client_ca_file") })
}

fn agent_listen(top: &mut Table, listen: SocketAddr) -> AgentListen {
    let tls = tls_with_clients(top, "agent_tls");
    let parse = |text: &str| match text.strip_prefix("unix:") {
        Some(_) if tls.is_some() => Err("a Unix socket takes no [agent_tls]; its file mode guards it".into()),
        Some(path) if path.starts_with('/') && path.len() < 108 => Ok(AgentListen::Unix(path.into())),
        Some(_) => Err("after unix: write a path from /, of at most 107 bytes".into()),
        None => match address(text)? {
            address if address == listen && address.port() != 0 => Err("this is the address of listen too".into()),
            address if address.ip().is_loopback() || tls.is_some() => Ok(AgentListen::Tcp(address, tls.clone())),
            _ => Err("off loopback, agents need TLS; add [agent_tls] with cert_file and key_file".into()),
        },
    };
    top.text("agent_listen", parse)
        .map_or_else(|| AgentListen::Tcp(([127, 0, 0, 1], 8471).into(), tls.clone()), |at| at.value)
}

fn files(section: &mut Table) -> Identity {
    let [cert_file, key_file] = ["cert_file", "key_file"].map(|key| {
        section.require(key, "\"/etc/reconcile/NAME.pem\"");
        section.path(key).unwrap_or_default()
    });
    Identity { cert_file, key_file }
}

fn identity(top: &mut Table, key: &'static str) -> Option<Identity> {
    Some(files(&mut top.section(key)?))
}

fn service_listen(top: &mut Table) -> Option<(SocketAddr, Option<Identity>)> {
    let identity = identity(top, "service_tls");
    let parse = |text: &str| match address(text)? {
        address if address.ip().is_loopback() || identity.is_some() => Ok(address),
        _ => Err("off loopback, services need TLS; add [service_tls] with cert_file and key_file".into()),
    };
    Some((top.text("service_listen", parse)?.value, identity))
}

fn tunnel_listen(top: &mut Table) -> Option<TunnelListen> {
    let tls = tls_with_clients(top, "tunnel_tls");
    let parse = |text: &str| {
        let without =
            "a switch is known by its certificate, so this needs TLS; add [tunnel_tls] with cert_file and key_file";
        Ok(TunnelListen { address: address(text)?, tls: tls.clone().ok_or(without)? })
    };
    Some(top.text("tunnel_listen", parse)?.value)
}

/// A configuration with no network in it yet.
pub fn read(top: &mut Table) -> Config {
    let (tls, logins) = (identity(top, "tls"), super::logins::read(top));
    let guarded = |text: &str| match address(text)? {
        address if address.ip().is_loopback() || (tls.is_some() && logins.are_given()) => Ok(address),
        _ => Err("off loopback it needs TLS and a login; add [tls] with cert_file and key_file, and a [[token]] \
                  from `reconcile token NAME` or [sign_on]"
            .into()),
    };
    let size = |text: &str| {
        let bytes = text
            .strip_suffix('B')
            .filter(|rest| rest.ends_with(['M', 'G', 'T', 'k']))
            .and_then(|rest| units::rate(rest).ok());
        bytes.map(|bytes| bytes.0).ok_or_else(|| "write it like 500GB".into())
    };
    let for_flows =
        |text: &str| address(text).map_err(|_| format!("\"{text}\" is not ADDRESS:PORT, such as 0.0.0.0:6343"));
    // The URL may hold a password, so it is never repeated in a message.
    let (listen, usual) =
        (top.text("listen", guarded).map_or(([127, 0, 0, 1], 8470).into(), |at| at.value), Timing::default());
    Config {
        listen,
        tls,
        logins,
        agent_listen: agent_listen(top, listen),
        service_listen: service_listen(top),
        tunnel_listen: tunnel_listen(top),
        flow_listen: top.text("flow_listen", for_flows).map(|at| at.value),
        services: Vec::new(),
        database_url: top.text("database_url", database_url).map(|at| at.value),
        database_size: top.text("database_size", size).map(|at| at.value),
        retention: between(top, "retention", "1h", "90d").unwrap_or(Duration::from_secs(7 * 86_400)),
        timing: Timing {
            window: between(top, "window", "1s", "60s")
                .map_or(usual.window, |window| Duration::from_millis(window.as_millis().try_into().unwrap_or(0))),
            clock_error: between(top, "clock_error", "10ms", "30s").unwrap_or(usual.clock_error),
            grace: between(top, "grace", "2s", "1h").unwrap_or(usual.grace),
        },
        sites: Vec::new(),
        switches: Vec::new(),
        topology: Topology::default(),
        entries: Vec::new(),
        discover: top.flag("discover") || !top.has("discover"),
        teams: Default::default(),
        telling: Default::default(),
        simulated: top.flag("simulated"),
        digests: Default::default(),
        warnings: Vec::new(),
    }
}

/// The driver passes over an option that it does not know, and a connection would then be less safe than was meant.
const TLS_OPTIONS: [&str; 9] =
    ["sslmode", "sslrootcert", "sslcert", "sslkey", "ssl-mode", "ssl-root-cert", "ssl-ca", "ssl-cert", "ssl-key"];

pub fn database_url(text: &str) -> Result<String, String> {
    const FORM: &str = "write it like postgres://USER@HOST/DATABASE";
    if !["postgres://", "postgresql://"].iter().any(|scheme| text.starts_with(scheme)) {
        return Err(FORM.into());
    }
    let url =
        Url::parse(text).map_err(|_| format!("{FORM}, with one host; in a password, write / # ? as %2F %23 %3F"))?;
    let is_about_tls = |key: &str| ["ssl", "tls"].iter().any(|word| key.to_lowercase().contains(word));
    if url.host_str().is_some_and(|host| host.contains(',')) {
        Err("it takes one host; for a standby, use a name or an address that moves to it".into())
    } else if url.query_pairs().any(|(key, _)| is_about_tls(&key) && !TLS_OPTIONS.contains(&&*key)) {
        Err("it has an option for TLS that would be ignored; those that work are sslmode, sslrootcert, sslcert and sslkey".into())
    } else if url.query_pairs().any(|(key, value)| key == "sslmode" && value.parse::<PgSslMode>().is_err()) {
        Err("sslmode is one of disable, allow, prefer, require, verify-ca and verify-full".into())
    } else {
        text.parse::<PgConnectOptions>().map(|_| text.to_owned()).map_err(|_| FORM.into())
    }
}

#[cfg(test)]
mod tests {
    use super::database_url;

    #[test]
    fn a_mistake_in_the_databases_url_is_named_and_its_password_is_not() {
        let mistakes = [
            ("s3cret@db/books?ssl_mode=verify-full", "would be ignored"),
            ("s3cret@db/books?sslmode=verify-full&SSLRootCert=/ca.pem", "would be ignored"),
            ("s3cret@db/books?sslmode=verify_full", "verify-ca and verify-full"),
            ("s3cret@db1,db2/books", "takes one host"),
            ("s3cret@db1:5432,db2:5432/books", "with one host"),
            ("s3cret/x@db/books", "%2F"),
        ];
        for (rest, words) in mistakes {
            let said = database_url(&format!("postgres://me:{rest}")).unwrap_err();
            assert!(said.contains(words) && !said.contains("s3cret"), "{rest}: {said}");
        }
        database_url("postgres://me:a%2Fb@db/books?sslmode=verify-full&sslrootcert=/ca.pem&connect_timeout=5").unwrap();
    }
}
