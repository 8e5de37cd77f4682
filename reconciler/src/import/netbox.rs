//! NetBox, by its REST API. Nothing is written there.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use ledger::model::text::fit;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue};
use reqwest::{Client, StatusCode, Url};
use serde_json::Value;
use switch_clients::profile::Profile;
use terminal::BadInput;

use super::inventory::{Inventory, address, capacity, slug};

const MAX_PAGES: usize = 2000;
const MAX_PAGE_BYTES: usize = 64 << 20;
const USUAL_ROLES: [&str; 7] = ["switch", "router", "leaf", "spine", "tor", "core", "border"];

#[derive(Args)]
pub struct Options {
    /// Such as https://netbox.example
    #[arg(long, value_name = "URL")]
    url: Url,
    /// Holds a token that may read: a v2 one, nbt_KEY.TOKEN, or a v1 one
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,
    /// Trust this authority for NetBox's certificate [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A device role's slug; may be repeated [default: those with switch, router, leaf, spine, tor, core or border]
    #[arg(long = "role", value_name = "SLUG")]
    roles: Vec<String>,
    /// Also take the links to hosts, whose names must be those of their agents [default: leave them to LLDP]
    #[arg(long)]
    hosts: bool,
}

struct Netbox {
    http: Client,
    api: Url,
    authorization: HeaderValue,
}

impl Netbox {
    fn new(options: &Options) -> Result<Self> {
        let token = crate::config::secrets::secret(&options.token_file).map_err(BadInput)?;
        let token = token.trim_start_matches("Bearer ").trim_start_matches("Token ");
        let scheme = if token.starts_with("nbt_") { "Bearer" } else { "Token" };
        let mut authorization = HeaderValue::from_str(&format!("{scheme} {token}"))
            .map_err(|_| BadInput("the token's file must hold one line".into()))?;
        authorization.set_sensitive(true);
        // A redirect could carry the token elsewhere.
        let mut http = Client::builder()
            .timeout(Duration::from_secs(120))
            .connect_timeout(Duration::from_secs(10))
            .redirect(reqwest::redirect::Policy::none());
        match (options.url.scheme(), &options.ca_file) {
            ("http", _) => http = http.no_proxy().tls_certs_only([]),
            ("https", Some(path)) => {
                let pem = crate::config::secrets::secret(path).map_err(BadInput)?;
                http = http.tls_certs_only(reqwest::Certificate::from_pem_bundle(pem.as_bytes())?);
            }
            ("https", None) => {}
            _ => return Err(BadInput("write --url like https://netbox.example".into()).into()),
        }
        let mut api = options.url.clone();
        api.set_path(&format!("{}/api/", options.url.path().trim_end_matches('/').trim_end_matches("/api")));
        Ok(Self { http: http.build()?, api, authorization })
    }

    async fn page(&self, url: &Url) -> Result<Value> {
        let request = self
            .http
            .get(url.clone())
            .header(AUTHORIZATION, self.authorization.clone())
            .header(ACCEPT, "application/json");
        let (mut response, mut body) = (request.send().await.map_err(reqwest::Error::without_url)?, Vec::new());
        while let Some(chunk) = response.chunk().await? {
            body.extend(chunk);
            ensure!(body.len() <= MAX_PAGE_BYTES, "a page is larger than 64 MiB");
        }
        let page: Value = serde_json::from_slice(&body).unwrap_or_default();
        match response.status() {
            StatusCode::OK if page["results"].is_array() => Ok(page),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                bail!(
                    "the token was refused ({}); it must be whole, and allowed to view this",
                    fit(page["detail"].as_str().unwrap_or("no reason"), 200)
                )
            }
            status => bail!("it answered {status}, and not with a list; check that --url is NetBox's own address"),
        }
    }

    async fn list(&self, what: &str, query: &str, mut each: impl FnMut(&Value)) -> Result<()> {
        let mut url = self.api.join(&format!("{what}/?limit=1000&{query}"))?;
        for _ in 0..MAX_PAGES {
            let page = self.page(&url).await.with_context(|| format!("cannot read NetBox's {what}"))?;
            page["results"].as_array().into_iter().flatten().for_each(&mut each);
            let Some(next) = page["next"].as_str() else { return Ok(()) };
            // Behind a proxy it may name another host or scheme, which is not to get the token.
            let next = url.join(next)?;
            ensure!(next.query() != url.query(), "NetBox's {what} has a page that leads to itself");
            url.set_query(next.query());
        }
        bail!("NetBox's {what} has more than {MAX_PAGES} pages")
    }
}

fn add_device(device: &Value, inventory: &mut Inventory) -> Result<(), String> {
    let name = slug(device["name"].as_str().ok_or("left out, since it has no name")?);
    let ip = ["primary_ip", "oob_ip"]
        .iter()
        .find_map(|key| device[key]["address"].as_str())
        .ok_or("left out, since it has no primary IP")?;
    let platform = device["platform"]["slug"].as_str().unwrap_or_default().replace(['-', '_'], "");
    // The slug may go on with a release, as in arista-eos-4-30.
    let profile = (1..=platform.len()).rev().find_map(|end| Profile::named(platform.get(..end)?).ok());
    let reach = match profile {
        Some(profile) => ("gnmi", address(ip, Some(profile.port))?),
        None => {
            inventory.note(&name, "to be read by SNMP, since its platform has no profile");
            ("snmp", address(ip, Some(161))?)
        }
    };
    inventory.add_switch(&name, device["site"]["slug"].as_str(), vec![reach])
}

fn end(interface: &Value) -> Option<(String, &str)> {
    Some((slug(interface["device"]["name"].as_str()?), interface["name"].as_str()?))
}

pub async fn read(options: &Options, inventory: &mut Inventory) -> Result<()> {
    let (netbox, mut devices) = (Netbox::new(options)?, Vec::new());
    let is_wanted = |role: &str| match &options.roles[..] {
        [] => role.split(['-', '_']).any(|word| {
            USUAL_ROLES.iter().any(|usual| word.strip_prefix(usual).is_some_and(|rest| ["", "s", "es"].contains(&rest)))
        }),
        roles => roles.iter().any(|wanted| wanted == role),
    };
    let each = |device: &Value| {
        if device["role"]["slug"].as_str().or(device["device_role"]["slug"].as_str()).is_some_and(is_wanted) {
            match add_device(device, inventory) {
                Ok(()) => devices.extend(device["id"].as_u64()),
                Err(why) => inventory
                    .note(&device["name"].as_str().map_or(format!("device {}", device["id"]), String::from), &why),
            }
        }
    };
    netbox.list("dcim/devices", "status=active&exclude=config_context", each).await?;
    ensure!(
        !devices.is_empty(),
        "NetBox has no active device with an address and such a role; name the roles with --role"
    );
    let each = |prefix: &Value| {
        let scoped = prefix["scope"]["slug"].as_str().filter(|_| prefix["scope_type"] == "dcim.site");
        let found = scoped
            .or(prefix["site"]["slug"].as_str())
            .zip(prefix["prefix"].as_str().and_then(|text| text.parse().ok()));
        found.into_iter().for_each(|(site, prefix)| inventory.add_prefix(site, prefix));
    };
    netbox.list("ipam/prefixes", "status=active&status=container", each).await?;
    let mut committed = HashMap::new();
    netbox
        .list("circuits/circuits", "", |circuit| {
            committed.extend(circuit["id"].as_u64().zip(circuit["commit_rate"].as_u64()))
        })
        .await?;
    for some in devices.chunks(50) {
        let each = |own: &Value| {
            let far = ledger::only(own["connected_endpoints"].as_array().into_iter().flatten())
                .filter(|_| own["connected_endpoints_type"] == "dcim.interface");
            let Some((near, far)) = end(own)
                .zip(far.and_then(end))
                .filter(|_| own["mgmt_only"] != true && own["connected_endpoints_reachable"] != false)
            else {
                return;
            };
            if !options.hosts && inventory.switch(&far.0).is_none() {
                return;
            }
            let circuit = &own["link_peers"][0]["circuit"];
            let rate = circuit["id"]
                .as_u64()
                .and_then(|id| committed.get(&id)?.checked_mul(1000))
                .filter(|&bits| bits >= 8000);
            let (cid, place) = (circuit["cid"].as_str(), format!("{}:{}", near.0, near.1));
            rate.inspect(|_| {
                inventory
                    .note(cid.unwrap_or(&place), "its capacity is its committed rate; correct that if it can burst")
            });
            let keys = rate
                .map(|bits| ("capacity", capacity(bits)))
                .into_iter()
                .chain(cid.map(|cid| ("circuit", cid.into())))
                .collect();
            if let Err(why) = inventory.add_link([(&near.0, Some(near.1)), (&far.0, Some(far.1))], keys) {
                inventory.note(&place, &format!("left out: {why}"));
            }
        };
        let query: String = some.iter().map(|id| format!("&device_id={id}")).collect();
        netbox.list("dcim/interfaces", &format!("cabled=true{query}"), each).await?;
    }
    Ok(())
}
