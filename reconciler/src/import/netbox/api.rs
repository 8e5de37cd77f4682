//! NetBox's REST API. Nothing is written there.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ledger::model::text::fit;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue};
use reqwest::{Client, StatusCode, Url};
use serde_json::Value;
use terminal::BadInput;

use super::Options;
use crate::fetching::{body, redirected_to};
use crate::import::document::items;

const MAX_PAGES: usize = 2000;
const MAX_PAGE_BYTES: usize = 64 << 20;
const WRONG_URL: &str = "check that --url is NetBox's own address";

pub struct Netbox {
    http: Client,
    api: Url,
    authorization: HeaderValue,
}

impl Netbox {
    pub fn new(options: &Options) -> Result<Self> {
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

    async fn get(&self, url: &Url) -> Result<Value> {
        let request = self.http.get(url.clone()).header(AUTHORIZATION, self.authorization.clone());
        let response = request.header(ACCEPT, "application/json").send().await.map_err(reqwest::Error::without_url)?;
        if let Some(place) = redirected_to(&response) {
            bail!("it redirects to {place}, where the token is not sent; {WRONG_URL}");
        }
        let status = response.status();
        let answer: Value = serde_json::from_slice(&body(response, MAX_PAGE_BYTES).await?).unwrap_or_default();
        match status {
            StatusCode::OK if answer.is_array() || answer["results"].is_array() => Ok(answer),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => bail!(
                "the token was refused ({}); it must be whole, and allowed to view this",
                fit(answer["detail"].as_str().unwrap_or("no reason"), 200)
            ),
            status => bail!("it answered {status}, and not with a list; {WRONG_URL}"),
        }
    }

    /// These fields of each record, and its id. `query` starts with `&`.
    pub async fn list(&self, what: &str, fields: &[&str], query: &str) -> Result<Vec<Value>> {
        let mut url = self.api.join(&format!("{what}/?limit=1000&ordering=id{query}"))?;
        let mut records: Vec<Value> = Vec::new();
        let mut first_count = None;
        let mut ids = HashSet::new();
        for _ in 0..MAX_PAGES {
            let page = self.get(&url).await.with_context(|| format!("cannot read NetBox's {what}"))?;
            // Pages go by offset, so a record that is deleted meanwhile makes another slip between two of them.
            let count = page["count"].as_u64();
            let is_steady = *first_count.get_or_insert(count) == count
                && items(&page["results"]).all(|record| ids.insert(record["id"].as_u64()));
            ensure!(is_steady, "NetBox's {what} changed while they were read; import again");
            let wanted = |record: &Value| fields.iter().chain(&["id"]).map(|&key| (key, record[key].clone())).collect();
            records.extend(items(&page["results"]).map(wanted));
            let Some(next) = page["next"].as_str() else {
                let is_whole = count.is_none_or(|count| count == records.len() as u64);
                ensure!(is_whole, "NetBox gave only {} of its {what}; import again", records.len());
                return Ok(records);
            };
            // Behind a proxy it may name another host or scheme, which is not to get the token.
            let next = url.join(next)?;
            ensure!(next.query() != url.query(), "NetBox's {what} has a page that leads to itself");
            url.set_query(next.query());
        }
        bail!("NetBox's {what} has more than {MAX_PAGES} pages")
    }

    /// The cables from an interface, each as its near ends, itself and its far ends.
    pub async fn trace(&self, interface: u64) -> Result<Value> {
        let url = self.api.join(&format!("dcim/interfaces/{interface}/trace/"))?;
        self.get(&url).await.with_context(|| format!("cannot trace NetBox's interface {interface}"))
    }
}

pub fn id(record: &Value) -> u64 {
    record["id"].as_u64().unwrap_or(0)
}

pub fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
