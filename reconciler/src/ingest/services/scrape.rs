//! Scrapes services' Prometheus endpoints, each in a task of its own.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use ledger::attribute::services::Point;
use ledger::model::time::{Span, Time};
use reqwest::Client;
use terminal::now;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::{Intake, MAX_BYTES, prometheus, series};
use crate::config::mapping::bytes;
use crate::config::services::{Scrape, ServiceSource};
use crate::state::{Live, Server};

async fn fetch(scrape: &Scrape, client: &mut Option<Client>) -> Result<String> {
    if client.is_none() {
        let builder =
            Client::builder().no_proxy().timeout(Duration::from_secs(10)).redirect(reqwest::redirect::Policy::none());
        *client = Some(if scrape.url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }.build()?);
    }
    let mut request = client
        .as_ref()
        .ok_or_else(|| anyhow!("there is no client"))?
        .get(scrape.url.clone())
        .header("accept", "text/plain");
    if let Some(file) = &scrape.token_file {
        request = request.bearer_auth(crate::config::secrets::secret(file).map_err(anyhow::Error::msg)?);
    }
    let (mut response, mut body) = (
        request.send().await.and_then(reqwest::Response::error_for_status).map_err(reqwest::Error::without_url)?,
        Vec::new(),
    );
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_BYTES, "its page is larger than 16 MiB");
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}

/// The time of a scrape, and its series.
type Seen = (Time, HashSet<u64>);

async fn take(
    server: &Server,
    service: &ServiceSource,
    scrape: &Scrape,
    (at, page): (Time, &str),
    before: Option<&Seen>,
) -> Result<Seen> {
    let (mut intake, mut seen) = (Intake::new(server), HashSet::new());
    for (name, rest) in page.lines().filter_map(prometheus::named) {
        let Some(mapping) = service
            .metrics
            .iter()
            .find(|own| own.name == name || Some(own.name.as_str()) == name.strip_suffix("_total"))
        else {
            intake.unmapped(&service.name, 1);
            continue;
        };
        let added = prometheus::sample(rest).ok_or_else(|| "a line cannot be read".to_owned()).and_then(|sample| {
            let labels = sample.labels.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
            let series = series([scrape.url.as_str().as_bytes(), name.as_bytes()].into_iter().chain(labels));
            seen.insert(series);
            // A series that was not there last time has begun since.
            let start = before.filter(|(_, known)| !known.contains(&series)).map_or(at, |(then, _)| *then);
            let bytes = sample.value.parse().or_else(|_| bytes(sample.value.parse().unwrap_or(f64::NAN)))?;
            let labels = mapping.labels(
                |key| sample.labels.iter().find(|(name, _)| *name == key).map(|(_, value)| value.into()),
                Some(&scrape.host),
            )?;
            intake.add(
                &service.name,
                labels,
                Point { labels: 0, series, span: Span::new(start, at), bytes, cumulative: true },
            )
        });
        added.unwrap_or_else(|why| intake.refuse(&service.name, format!("{}: {why}", mapping.name)));
    }
    intake.store().await.map(|()| (at, seen))
}

async fn follow(server: Arc<Server>, service: usize, place: usize) {
    let (service, scrape) = (&server.config.services[service], &server.config.services[service].scrapes[place]);
    let (mut ticks, mut client, mut before) = (interval(scrape.every), None, None);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        let scraped = async {
            let (asked, page) = (now(), fetch(scrape, &mut client).await?);
            take(&server, service, scrape, (asked + now().since(asked) / 2, &page), before.as_ref()).await
        };
        let scraped = scraped.await;
        let mut all = server.services.lock();
        let errors = &mut all.entry(service.name.clone()).or_default().tally.scrape_errors;
        match scraped {
            Ok(seen) => (before, _) = (Some(seen), errors.remove(&scrape.host)),
            Err(error) => {
                _ = errors.insert(scrape.host.clone(), ledger::model::text::fit(&error.root_cause().to_string(), 200))
            }
        }
    }
}

/// Starts again whenever the configuration has been read again.
pub async fn keep_scraping(live: &Live) {
    loop {
        let (server, mut tasks) = (live.now(), JoinSet::new());
        server.services.lock().values_mut().for_each(|kept| kept.tally.scrape_errors.clear());
        for (service, own) in server.config.services.iter().enumerate().filter(|_| !server.config.simulated) {
            (0..own.scrapes.len()).for_each(|place| _ = tasks.spawn(follow(Arc::clone(&server), service, place)));
        }
        while Arc::ptr_eq(&live.now().config, &server.config) {
            sleep(Duration::from_secs(1)).await;
        }
    }
}
