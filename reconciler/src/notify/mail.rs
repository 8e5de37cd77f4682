//! Mail by SMTP: the reports, and what teams are told.

use std::time::Duration;

use ledger::daily_report::Report;
use ledger::model::text::{fit, hide};
use lettre::message::{Attachment, Mailbox, MultiPart, SinglePart};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use serde::{Deserialize, Serialize};

use crate::config::secrets::secret;
use crate::config::telling::{Security, Smtp};
use crate::render::report::{Format, Shown};
use crate::store::{Letter, Outcome};

/// The actions of the letters to the target `mail`. The nightly one's body is its report, and the other's a [`Mail`].
pub const NIGHTLY: &str = "report";
pub const MONTHLY: &str = "usage";

#[derive(Serialize, Deserialize)]
pub struct File {
    name: String,
    media_type: String,
    content: String,
}

impl File {
    pub fn csv(name: String, content: String) -> Self {
        Self { name, media_type: "text/csv; charset=utf-8".into(), content }
    }
}

/// These wait in the outbox as JSON: add fields with defaults, and rename none.
#[derive(Serialize, Deserialize)]
pub struct Mail {
    /// The same on each try, so that a mail that was sent twice is shown once.
    pub id: String,
    pub subject: String,
    pub text: String,
    pub html: Option<String>,
    pub files: Vec<File>,
}

impl Mail {
    fn of_report(made: &Report) -> anyhow::Result<Self> {
        let date = made.date.as_deref().unwrap_or_default();
        let shown = Shown::new(made, None);
        let html = shown.html();
        // Mail programs drop charts from a body, so the page is attached too.
        let page = File {
            name: shown.file_name(Format::Html),
            media_type: "text/html; charset=utf-8".into(),
            content: html.clone(),
        };
        Ok(Self {
            id: format!("{date}.{}", made.made_at.nanos()),
            subject: shown.subject(),
            text: shown.text(),
            html: Some(html),
            files: vec![page, File::csv(shown.file_name(Format::Csv), shown.render(Format::Csv)?)],
        })
    }
}

fn message(smtp: &Smtp, to: &[&Mailbox], letter: &Letter) -> anyhow::Result<Message> {
    let mail = match letter.action.as_str() {
        NIGHTLY => Mail::of_report(&serde_json::from_str(&letter.body)?)?,
        _ => serde_json::from_str(&letter.body)?,
    };
    let mut parts = match mail.html {
        Some(html) => MultiPart::mixed().multipart(MultiPart::alternative_plain_html(mail.text, html)),
        None => MultiPart::mixed().singlepart(SinglePart::plain(mail.text)),
    };
    for file in mail.files {
        parts = parts.singlepart(Attachment::new(file.name).body(file.content, file.media_type.parse()?));
    }
    let id = format!("<reconcile.{}@{}>", mail.id, smtp.from.email.domain());
    let start = Message::builder().from(smtp.from.clone()).subject(mail.subject).message_id(Some(id));
    Ok(to.iter().fold(start, |message, &to| message.to(to.clone())).multipart(parts)?)
}

fn transport(smtp: &Smtp) -> Result<AsyncSmtpTransport<Tokio1Executor>, String> {
    let tls = || {
        let mut tls = TlsParameters::builder(smtp.host.clone());
        if let Some(path) = &smtp.ca_file {
            let authority = Certificate::from_pem(secret(path)?.as_bytes());
            tls = tls.add_root_certificate(
                authority.map_err(|_| format!("{} is not a certificate in PEM", path.display()))?,
            );
        }
        tls.build().map_err(|error| error.to_string())
    };
    let tls = match smtp.security {
        Security::StartTls => Tls::Required(tls()?),
        Security::Tls => Tls::Wrapper(tls()?),
        Security::Off => Tls::None,
    };
    let mut transport = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&smtp.host).port(smtp.port).tls(tls);
    if let Some((username, password_file)) = &smtp.login {
        transport = transport.credentials(Credentials::new(username.clone(), secret(password_file)?));
    }
    Ok(transport.build())
}

pub async fn send(smtp: Option<&Smtp>, to: &[&Mailbox], letter: &Letter) -> Outcome {
    let Some(smtp) = smtp else { return Outcome::Refused("there is no longer an [smtp]".into()) };
    if to.is_empty() {
        return Outcome::Refused("its address is no longer in the configuration".into());
    }
    let (message, transport) = match (message(smtp, to, letter), transport(smtp)) {
        (Ok(message), Ok(transport)) => (message, transport),
        (Err(error), _) => return Outcome::Refused(error.to_string()),
        (_, Err(why)) => return Outcome::Retry(why, None),
    };
    let password = smtp.login.as_ref().and_then(|(_, file)| secret(file).ok()).unwrap_or_default();
    let why = |error: &lettre::transport::smtp::Error| fit(&hide(&error.to_string(), &password), 300);
    match tokio::time::timeout(Duration::from_secs(60), transport.send(message)).await {
        Ok(Ok(_)) => Outcome::Delivered,
        // A refused login is permanent to SMTP, but the report should still arrive once the password is mended.
        Ok(Err(error))
            if error.is_permanent() && !error.status().is_some_and(|code| code.to_string().starts_with("53")) =>
        {
            Outcome::Refused(why(&error))
        }
        Ok(Err(error)) => Outcome::Retry(why(&error), error.is_permanent().then_some(Duration::from_mins(10))),
        Err(_) => Outcome::Retry("no answer in 60 s".into(), None),
    }
}
