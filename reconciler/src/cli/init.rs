//! `reconcile init`: a first configuration, with an authority and a certificate of its own.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use rustls::pki_types::ServerName;
use serde_json::json;
use terminal::{BadInput, print, print_json};

use super::init_addresses::{Addresses, Place};
use crate::config::logins::Role;

/// The packages install it too.
const TEMPLATE: &str = include_str!("reconcile.toml");
const USUAL_URL: &str = "http://127.0.0.1:8470";
const LOW_PORT: &str = "A port below 1024 needs a capability. First run `systemctl edit reconcile`, and add:\n  [Service]\n  \
                        CapabilityBoundingSet=CAP_NET_BIND_SERVICE\n  AmbientCapabilities=CAP_NET_BIND_SERVICE\n";
const TLS: &str = "\n[tls]\ncert_file = \"server.pem\"\nkey_file = \"server.key\"\n\
                   \n[agent_tls]\ncert_file = \"server.pem\"\nkey_file = \"server.key\"\n";

#[derive(clap::Args)]
pub struct Options {
    /// Where to write [default: /etc/reconcile for root, and otherwise the current folder]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// A name or address by which other machines reach this server; may be repeated. With it, the server listens on every
    /// address, with TLS and a login; without it, only on loopback
    #[arg(long = "name", value_name = "HOST")]
    names: Vec<String>,
    /// Where the dashboard and the API listen: an address, a port or both. Any address but loopback turns on TLS and a
    /// login [default port: 8470]
    #[arg(long, value_name = "ADDRESS:PORT", value_parser = Place::parse)]
    listen: Option<Place>,
    /// Where agents report to: an address, a port or both [default port: 8471]
    #[arg(long, value_name = "ADDRESS:PORT", value_parser = Place::parse)]
    agent_listen: Option<Place>,
    /// Use this PostgreSQL or Citus coordinator, such as postgres://reconcile@db.example.com/reconcile [default: a private one]
    #[arg(long, value_name = "URL", value_parser = crate::config::database_url)]
    database_url: Option<String>,
}

fn valid(mut params: CertificateParams, name: &str, years: i16) -> CertificateParams {
    let today = jiff::Zoned::now().date();
    let [from, until] = [today.yesterday().unwrap_or(today), today.saturating_add(jiff::Span::new().years(years))]
        .map(|day| rcgen::date_time_ymd(day.year().into(), day.month().unsigned_abs(), day.day().unsigned_abs()));
    (params.not_before, params.not_after) = (from, until);
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// The authority's certificate and key, and the server's.
fn certify(names: Vec<String>) -> Result<[String; 4]> {
    let mut authority = valid(CertificateParams::default(), "Reconcile authority", 20);
    (authority.is_ca, authority.key_usages) =
        (IsCa::Ca(BasicConstraints::Constrained(0)), vec![KeyUsagePurpose::KeyCertSign]);
    let (own_key, key) = (KeyPair::generate()?, KeyPair::generate()?);
    let (kept, authority) = (own_key.serialize_pem(), CertifiedIssuer::self_signed(authority, own_key)?);
    let mut server = valid(CertificateParams::new(names)?, "Reconcile server", 10);
    (server.extended_key_usages, server.use_authority_key_identifier_extension) =
        (vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth], true);
    Ok([authority.pem(), kept, server.signed_by(&key, &authority)?.pem(), key.serialize_pem()])
}

/// With the folder's group, which the package makes the server's.
fn write(path: &Path, text: &str, mode: u32, group: u32) -> std::io::Result<()> {
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    fchown(&file, None, Some(group)).ok();
    file.set_permissions(Permissions::from_mode(mode))?;
    file.write_all(text.as_bytes()).and_then(|()| file.sync_all())
}

pub fn init(Options { dir, names, listen, agent_listen, database_url }: &Options, as_json: bool) -> Result<()> {
    let dir = dir
        .clone()
        .unwrap_or_else(|| if nix::unistd::Uid::effective().is_root() { "/etc/reconcile" } else { "." }.into());
    if let Some(name) = names.iter().find(|name| ServerName::try_from(name.as_str()).is_err()) {
        return Err(
            BadInput(format!("\"{name}\" is no host's name or address; write it without a scheme or a port")).into()
        );
    }
    let addresses = Addresses::choose(names, listen.unwrap_or_default(), agent_listen.unwrap_or_default())?;
    let own = nix::unistd::gethostname()?.into_string().ok().filter(|name| ServerName::try_from(name.as_str()).is_ok());
    let all = addresses.names.iter().cloned().chain(own).chain(["localhost", "127.0.0.1", "::1"].map(String::from));
    let ([ca, ca_key, certificate, key], (token, lines)) =
        (certify(all.collect())?, super::access::login("admin", Role::Operator, None));
    let url = addresses.url();
    let agents_url = addresses.agents_url();
    let is_public = !addresses.names.is_empty();
    let example = "# database_url = \"postgres://reconcile@db.example.com/reconcile\"";
    let database = database_url.clone().map(|url| format!("database_url = {}", toml::Value::from(url)));
    let template = TEMPLATE
        .replace(example, database.as_deref().unwrap_or(example))
        .replace("\nlisten = \"127.0.0.1:8470\"", &format!("\nlisten = \"{}\"", addresses.listen))
        .replace("agent_listen = \"127.0.0.1:8471\"", &format!("agent_listen = \"{}\"", addresses.agent_listen));
    let configuration = if is_public {
        template.replace("# public_url = \"https://reconcile.example.com:8470\"", &format!("public_url = \"{url}\""))
            + TLS
            + "\n"
            + &lines
    } else {
        template
            + "\n# For other machines."
            + &TLS.replace('\n', "\n# ").replace("# \n", "#\n")
            + "`reconcile token NAME` makes a login.\n"
    };
    let mut files = vec![
        ("ca.pem", ca, 0o644),
        ("ca.key", ca_key, 0o600),
        ("server.pem", certificate, 0o644),
        ("server.key", key, 0o640),
    ];
    files.extend(is_public.then(|| ("admin.token", token + "\n", 0o600)));
    files.push(("reconcile.toml", configuration, 0o640));
    let is_taken = |path: &PathBuf| {
        path.symlink_metadata().is_ok() && !fs::read_to_string(path).is_ok_and(|text| text == TEMPLATE)
    };
    if let Some(path) = files.iter().map(|(name, ..)| dir.join(name)).find(is_taken) {
        return Err(BadInput(format!(
            "{} is there already, and nothing was written; move it, or pass another --dir",
            path.display()
        ))
        .into());
    }
    let written = fs::create_dir_all(&dir).and_then(|()| {
        let group = dir.metadata()?.gid();
        files.iter().try_for_each(|(name, text, mode)| write(&dir.join(name), text, *mode, group))
    });
    written.with_context(|| format!("cannot write to {}; pass another --dir", dir.display()))?;
    let (names, dir): (Vec<&str>, _) = (files.iter().map(|(name, ..)| *name).collect(), dir.display());
    if as_json {
        return print_json(&json!({ "dir": dir.to_string(), "files": names, "url": url, "agent_url": agents_url }));
    }
    let next = if is_public {
        format!(
            "make a join token:\n  sudo reconcile join-token --server {url} --server-ca-file {dir}/ca.pem --server-token-file {dir}/admin.token > join.token\nand on each host, with that file and ca.pem:\n  \
             sudo reconcile-agent run --server {agents_url} --ca-file ca.pem --join-token-file join.token"
        )
    } else {
        let find = if url == USUAL_URL {
            String::new()
        } else {
            format!("\nThe command finds it by:\n  export RECONCILE_SERVER={url}")
        };
        format!(
            "and an agent on this machine:\n  sudo reconcile-agent run --server {agents_url}\n\
             Only root and the server's user and group are let in. With the package, add yourself by:\n  sudo adduser $USER reconcile{find}"
        )
    };
    let ports = [addresses.listen.port(), addresses.agent_listen.port()];
    let low = if ports.iter().any(|port| *port < 1024) { LOW_PORT } else { "" };
    print(&format!(
        "Wrote {} in {dir}.\n\nStart the server, by `systemctl restart reconcile` or:\n  reconcile serve --config {dir}/reconcile.toml\n{next}\nThe dashboard is at {url}.\n{low}",
        names.join(", ")
    ))
}
