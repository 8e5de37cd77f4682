//! The dashboard's files, which the build script makes from `web/`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};

struct File {
    path: &'static str,
    media_type: &'static str,
    plain: &'static [u8],
    gzipped: Option<&'static [u8]>,
}

macro_rules! built {
    ($path:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/web", $path))
    };
}

static PAGE: File =
    File { path: "/", media_type: "text/html; charset=utf-8", plain: built!("/index.html"), gzipped: None };
static ASSETS: [File; 3] = [
    File {
        path: "/assets/app.js",
        media_type: "text/javascript; charset=utf-8",
        plain: built!("/assets/app.js"),
        gzipped: Some(built!("/assets/app.js.gz")),
    },
    File {
        path: "/assets/app.css",
        media_type: "text/css; charset=utf-8",
        plain: built!("/assets/app.css"),
        gzipped: Some(built!("/assets/app.css.gz")),
    },
    File { path: "/assets/icon.svg", media_type: "image/svg+xml", plain: built!("/assets/icon.svg"), gzipped: None },
];
const SECTIONS: [&str; 10] =
    ["", "usage", "findings", "links", "fabric", "hosts", "who", "reports", "sources", "changes"];

/// Only its own files, no inline script or style, and no text that is ever parsed as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

static TAG: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    ASSETS.iter().chain([&PAGE]).for_each(|file| file.plain.hash(&mut hasher));
    format!("W/\"{:x}\"", hasher.finish())
});

/// Any other address gets the page too, which says that there is nothing there and where to go.
pub async fn serve(uri: Uri, asked: HeaderMap) -> Response {
    let asset = ASSETS.iter().find(|file| file.path == uri.path());
    let is_known = asset.is_some() || uri.path().split('/').nth(1).is_some_and(|section| SECTIONS.contains(&section));
    let holds = |name, text: &str| {
        asked.get(name).and_then(|value| value.to_str().ok()).is_some_and(|value| value.contains(text))
    };
    let file = asset.unwrap_or(&PAGE);
    let headers = [
        (header::CONTENT_TYPE, file.media_type),
        (header::CACHE_CONTROL, "no-cache"),
        (header::VARY, "accept-encoding"),
        (header::ETAG, TAG.as_str()),
    ];
    match file.gzipped.filter(|_| holds(header::ACCEPT_ENCODING, "gzip")) {
        _ if !is_known => (StatusCode::NOT_FOUND, headers, file.plain).into_response(),
        _ if holds(header::IF_NONE_MATCH, &TAG) => (StatusCode::NOT_MODIFIED, headers).into_response(),
        Some(gzipped) => (headers, [(header::CONTENT_ENCODING, "gzip")], gzipped).into_response(),
        None => (headers, file.plain).into_response(),
    }
}

/// For every answer, the API's too.
pub async fn guard(mut response: Response) -> Response {
    let all = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    for (name, value) in all {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_at_most_250_kb_gzipped() {
        assert!(ASSETS[0].gzipped.is_some_and(|script| script.len() <= 250_000));
    }
}
