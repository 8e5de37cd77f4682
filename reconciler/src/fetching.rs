//! Reading another server's answer over HTTP.

use anyhow::{Result, ensure};
use ledger::model::text::fit;
use reqwest::Response;
use reqwest::header::LOCATION;

/// Where a redirect leads, without a login or a query, which may hold secrets.
pub fn redirected_to(response: &Response) -> Option<String> {
    let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection())?;
    let url = response.url().join(location.to_str().ok()?).ok()?;
    Some(fit(&(url.origin().ascii_serialization() + url.path()), 120))
}

pub async fn body(mut response: Response, max_bytes: usize) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend(chunk);
        ensure!(body.len() <= max_bytes, "its page is larger than {} MiB", max_bytes >> 20);
    }
    Ok(body)
}
