//! Asks the server's HTTP API.

use std::error::Error;
use std::io::Write;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use reqwest::{StatusCode, Url};
use serde::de::DeserializeOwned;
use terminal::BadInput;

use crate::api::Problem;
use crate::config::Config;

pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: Option<String>,
}

const USUAL_SERVER: &str = "http://127.0.0.1:8470";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "The server")]
#[group(id = "client")]
pub struct Options {
    /// The server to ask
    #[arg(long, global = true, value_name = "URL", env = "RECONCILE_SERVER", default_value = USUAL_SERVER)]
    server: String,
    /// A file with your token, if the server needs a login; or put the token itself in RECONCILE_TOKEN
    #[arg(long, global = true, value_name = "FILE", env = "RECONCILE_TOKEN_FILE")]
    server_token_file: Option<PathBuf>,
    /// The CA that signed the server's certificate [default: the system's CAs]
    #[arg(long, global = true, value_name = "FILE", env = "RECONCILE_CA_FILE")]
    server_ca_file: Option<PathBuf>,
}

impl Options {
    /// Unless another server was named, the one that runs on this host with that configuration.
    pub fn or_of(&self, config: &Config) -> Self {
        let is_own = self.server == USUAL_SERVER && config.tls.is_none();
        Self { server: if is_own { format!("http://{}", config.listen) } else { self.server.clone() }, ..self.clone() }
    }
}

fn root_cause(error: &reqwest::Error) -> String {
    let cause = std::iter::successors(Some(error as &dyn Error), |&cause| cause.source()).last();
    cause.map(ToString::to_string).unwrap_or_default()
}

impl Client {
    pub fn new(Options { server, server_token_file, server_ca_file }: &Options) -> Result<Self> {
        let base = Url::parse(&format!("{}/", server.trim_end_matches('/')))
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()));
        let base = base.ok_or_else(|| {
            BadInput(format!("\"{server}\" is not a server's address; write it like http://127.0.0.1:8470"))
        })?;
        let token = server_token_file.as_deref().map(crate::config::secrets::token).transpose().map_err(BadInput)?;
        let token = token.or_else(|| std::env::var("RECONCILE_TOKEN").ok()).map(|token| token.trim().to_owned());
        let token = token.filter(|token| !token.is_empty());
        let mut http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        if base.scheme() == "http" {
            let host = base.host_str().unwrap_or_default().trim_matches(['[', ']']);
            if token.is_some() && host != "localhost" && !host.parse::<IpAddr>().is_ok_and(|own| own.is_loopback()) {
                return Err(BadInput(format!("{server} would send your token in the clear; use https://")).into());
            }
            // Plain HTTP is for loopback: no proxy could reach it, and no certificates need to be installed.
            http = http.no_proxy().tls_certs_only([]);
        } else if let Some(path) = server_ca_file {
            let pem = crate::config::secrets::secret(path).map_err(BadInput)?;
            http = http.tls_certs_only(reqwest::Certificate::from_pem_bundle(pem.as_bytes())?);
        }
        let http = http.connect_timeout(Duration::from_secs(5)).read_timeout(Duration::from_secs(120));
        Ok(Self { http: http.build()?, base, token })
    }

    /// Prints the answer as it comes.
    pub async fn download(&self, route: &str, query: &[(&str, String)]) -> Result<()> {
        let mut response = self.open(self.http.get(self.base.join(&format!("api/v1/{route}"))?).query(query)).await?;
        let cut = |_| anyhow!("the server broke off, so what was printed is not all; see its log");
        while let Some(chunk) = response.chunk().await.map_err(cut)? {
            match std::io::stdout().write_all(&chunk) {
                Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => break,
                written => written?,
            }
        }
        terminal::print("")
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &str, query: &[(&str, String)]) -> Result<T> {
        self.send(self.http.get(self.base.join(&format!("api/v1/{route}"))?).query(query)).await
    }

    /// Only a refusal, or a failure to connect, shows that the change was not made.
    pub async fn post<T: DeserializeOwned>(&self, route: &str, request: &impl serde::Serialize) -> Result<T> {
        let unknown = |cause: String| {
            anyhow!(
                "it is not known whether that was done ({cause}); `reconcile audit` shows it, and asking again is safe"
            )
        };
        let lost = |error: reqwest::Error| unknown(format!("the server's answer was lost: {}", root_cause(&error)));
        let request = self.signed(self.http.post(self.base.join(&format!("api/v1/{route}"))?).json(request));
        let response = match request.send().await {
            Err(error) if error.is_connect() || error.is_builder() => return Err(self.unreachable(&error)),
            sent => sent.map_err(lost)?,
        };
        let status = response.status();
        if status.is_server_error() {
            let problem = response.json::<Problem>().await;
            return Err(unknown(problem.map_or(format!("the server answered {status}"), |problem| problem.error)));
        }
        let body = self.unless_refused(response).await?.bytes().await.map_err(lost)?;
        self.parse(status, &body)
    }

    fn signed(&self, request: reqwest::RequestBuilder) -> reqwest::RequestBuilder {
        self.token.iter().fold(request, reqwest::RequestBuilder::bearer_auth)
    }

    fn unreachable(&self, error: &reqwest::Error) -> anyhow::Error {
        let cause = root_cause(error);
        let fix = if cause.contains("certificate expired") {
            "renew the server's certificate"
        } else if cause.contains("certificate") {
            "give its authority with --server-ca-file or RECONCILE_CA_FILE, and use a name that is in its certificate"
        } else if cause.contains("handshake eof") {
            "a load balancer does that while no server is ready, so see the servers' logs"
        } else {
            "start `reconcile serve`, or name another with --server or RECONCILE_SERVER"
        };
        anyhow!("cannot reach the server at {} ({cause}); {fix}", self.base.origin().ascii_serialization())
    }

    async fn read<T: DeserializeOwned>(&self, response: reqwest::Response) -> Result<T> {
        let status = response.status();
        self.parse(status, &response.bytes().await.map_err(|error| self.unreachable(&error))?)
    }

    fn parse<T: DeserializeOwned>(&self, status: StatusCode, body: &[u8]) -> Result<T> {
        serde_json::from_slice(body).map_err(|_| {
            let server = self.base.origin().ascii_serialization();
            anyhow!("{server} answered {status}, but not as Reconcile does; give --server the address in its `listen`")
        })
    }

    async fn open(&self, request: reqwest::RequestBuilder) -> Result<reqwest::Response> {
        self.unless_refused(self.signed(request).send().await.map_err(|error| self.unreachable(&error))?).await
    }

    async fn unless_refused(&self, response: reqwest::Response) -> Result<reqwest::Response> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let Problem { error, .. } = self.read(response).await?;
        Err(if matches!(status, StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND) {
            BadInput(error).into()
        } else {
            anyhow!(error)
        })
    }

    async fn send<T: DeserializeOwned>(&self, request: reqwest::RequestBuilder) -> Result<T> {
        self.read(self.open(request).await?).await
    }
}
