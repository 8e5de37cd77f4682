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

use crate::config::logins::Role;

/// The packages install it too.
const TEMPLATE: &str = include_str!("reconcile.toml");
const TLS: &str = "\n[tls]\ncert_file = \"server.pem\"\nkey_file = \"server.key\"\n\
                   \n[agent_tls]\ncert_file = \"server.pem\"\nkey_file = \"server.key\"\n";

#[derive(clap::Args)]
pub struct Options {
    /// Where to write [default: /etc/reconcile for root, and otherwise the current folder]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// A name or address by which other machines reach this one. With it the server listens on every address, with
    /// TLS and a login; without it, on loopback
    #[arg(long = "name", value_name = "HOST")]
    names: Vec<String>,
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

pub fn init(Options { dir, names }: &Options, as_json: bool) -> Result<()> {
    let dir = dir
        .clone()
        .unwrap_or_else(|| if nix::unistd::Uid::effective().is_root() { "/etc/reconcile" } else { "." }.into());
    if let Some(name) = names.iter().find(|name| ServerName::try_from(name.as_str()).is_err()) {
        return Err(
            BadInput(format!("\"{name}\" is no host's name or address; write it without a scheme or a port")).into()
        );
    }
    let own = nix::unistd::gethostname()?.into_string().ok().filter(|name| ServerName::try_from(name.as_str()).is_ok());
    let all = names.iter().cloned().chain(own).chain(["localhost", "127.0.0.1", "::1"].map(String::from));
    let ([ca, ca_key, certificate, key], (token, lines)) =
        (certify(all.collect())?, super::access::login("admin", Role::Operator, None));
    let host = names.first().map(|name| if name.contains(':') { format!("[{name}]") } else { name.clone() });
    let url = host.as_ref().map_or("http://127.0.0.1:8470".into(), |host| format!("https://{host}:8470"));
    let configuration = if host.is_some() {
        let any = if names.iter().any(|name| name.contains(':')) { "\"[::]:" } else { "\"0.0.0.0:" };
        let public = TEMPLATE.replace("\"127.0.0.1:", any);
        public.replace("# public_url = \"https://reconcile.example.com:8470\"", &format!("public_url = \"{url}\""))
            + TLS
            + "\n"
            + &lines
    } else {
        TEMPLATE.to_owned()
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
    files.extend(host.is_some().then(|| ("admin.token", token + "\n", 0o600)));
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
        return print_json(&json!({ "dir": dir.to_string(), "files": names, "url": url }));
    }
    let next = host.map_or("and an agent on this machine:\n  sudo reconcile-agent run --server http://127.0.0.1:8471\n\
        Only root and the server's user and group are let in. With the package, add yourself by:\n  sudo adduser $USER reconcile".into(), |host| {
        format!(
            "make a join token:\n  export RECONCILE_SERVER={url} RECONCILE_CA_FILE={dir}/ca.pem RECONCILE_TOKEN_FILE={dir}/admin.token\n  \
             reconcile join-token > join.token\nand on each host, with that file and ca.pem:\n  \
             sudo reconcile-agent run --server https://{host}:8471 --ca-file ca.pem --join-token-file join.token"
        )
    });
    print(&format!(
        "Wrote {} in {dir}.\n\nStart the server, by `systemctl restart reconcile` or:\n  reconcile serve --config {dir}/reconcile.toml\n{next}\nThe dashboard is at {url}.\n",
        names.join(", ")
    ))
}
