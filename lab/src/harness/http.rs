//! One HTTP request, waited for.

use anyhow::Result;

#[derive(Default)]
pub struct Request<'a> {
    pub headers: &'a [(&'a str, &'a str)],
    /// With one it is a POST.
    pub body: Option<Vec<u8>>,
    /// The PEM of the authority to trust.
    pub authority: Option<Vec<u8>>,
}

impl Request<'_> {
    /// The status and the body.
    pub fn send(self, url: &str) -> Result<(u16, String)> {
        #[allow(deprecated)]
        rustls::crypto::ring::default_provider().install_default().ok();
        let trusted = reqwest::Certificate::from_pem_bundle(&self.authority.unwrap_or_default())?;
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .tls_certs_only(trusted)
            .build()?;
        let request = self.body.map_or_else(|| client.get(url), |body| client.post(url).body(body));
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let response = request.send().await?;
            Ok((response.status().as_u16(), response.text().await?))
        })
    }
}

pub fn post_json(url: &str, token: Option<&str>, body: &serde_json::Value) -> Result<(u16, String)> {
    let bearer = token.map(|token| format!("Bearer {token}"));
    let headers: Vec<_> = [("content-type", "application/json")]
        .into_iter()
        .chain(bearer.as_deref().map(|own| ("authorization", own)))
        .collect();
    Request { headers: &headers, body: Some(body.to_string().into()), ..Request::default() }.send(url)
}
