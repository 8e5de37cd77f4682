//! Asks the server's HTTP API.

use std::error::Error;
use std::time::Duration;

use anyhow::{Result, anyhow};
use reqwest::{StatusCode, Url};
use serde::de::DeserializeOwned;
use terminal::BadInput;

use crate::api::Problem;

pub struct Client {
    http: reqwest::Client,
    base: Url,
}

impl Client {
    pub fn new(server: &str) -> Result<Self> {
        let base = Url::parse(&format!("{}/", server.trim_end_matches('/')))
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()));
        let base = base.ok_or_else(|| {
            BadInput(format!("\"{server}\" is not a server's address; write it like http://127.0.0.1:8470"))
        })?;
        let mut http =
            reqwest::Client::builder().connect_timeout(Duration::from_secs(5)).timeout(Duration::from_secs(120));
        if base.scheme() == "http" {
            // Plain HTTP is for loopback: no proxy could reach it, and no certificates need to be installed.
            http = http.no_proxy().tls_certs_only([]);
        }
        Ok(Self { http: http.build()?, base })
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &str, query: &[(&str, String)]) -> Result<T> {
        self.send(self.http.get(self.base.join(&format!("api/v1/{route}"))?).query(query)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, route: &str, request: &impl serde::Serialize) -> Result<T> {
        self.send(self.http.post(self.base.join(&format!("api/v1/{route}"))?).json(request)).await
    }

    async fn send<T: DeserializeOwned>(&self, request: reqwest::RequestBuilder) -> Result<T> {
        let server = self.base.origin().ascii_serialization();
        let unreachable = |error: reqwest::Error| {
            let cause = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source())
                .last()
                .map(ToString::to_string);
            let fix = "start `reconcile serve`, or name another with --server or RECONCILE_SERVER";
            anyhow!("cannot reach the server at {server} ({}); {fix}", cause.unwrap_or_default())
        };
        let response = request.send().await.map_err(unreachable)?;
        let (status, body) = (response.status(), response.bytes().await.map_err(unreachable)?);
        let stranger = |_| {
            anyhow!("{server} answered {status}, but not as Reconcile does; give --server the address in its `listen`")
        };
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(stranger);
        }
        let Problem { error, .. } = serde_json::from_slice(&body).map_err(stranger)?;
        Err(if matches!(status, StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND) {
            BadInput(error).into()
        } else {
            anyhow!(error)
        })
    }
}
