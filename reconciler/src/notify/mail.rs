//! The nightly report by SMTP.

use std::time::Duration;

use ledger::daily_report::Report;
use ledger::model::text::{fit, hide};
use lettre::message::header::ContentType;
use lettre::message::{Attachment, MultiPart};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};

use crate::config::secrets::secret;
use crate::config::telling::{Security, Smtp};
use crate::render::report;
use crate::store::Outcome;

fn message(smtp: &Smtp, made: &Report) -> anyhow::Result<Message> {
    let (date, html) = (made.date.as_deref().unwrap_or_default(), report::html(made));
    // Mail programs drop charts from a body, so the page is attached too.
    let parts = MultiPart::mixed()
        .multipart(MultiPart::alternative_plain_html(report::text(made), html.clone()))
        .singlepart(Attachment::new(format!("reconcile-{date}.html")).body(html, ContentType::TEXT_HTML))
        .singlepart(
            Attachment::new(format!("reconcile-{date}.csv"))
                .body(report::csv(made)?, "text/csv; charset=utf-8".parse()?),
        );
    // The same on each try, so that a mail that was sent twice is shown once.
    let id = format!("<reconcile.{date}.{}@{}>", made.made_at.nanos(), smtp.from.email.domain());
    let start = Message::builder().from(smtp.from.clone()).subject(report::subject(made)).message_id(Some(id));
    Ok(smtp.to.iter().cloned().fold(start, |message, to| message.to(to)).multipart(parts)?)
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

pub async fn send(smtp: Option<&Smtp>, made: &Report) -> Outcome {
    let Some(smtp) = smtp else { return Outcome::Refused("there is no longer an [smtp]".into()) };
    let (message, transport) = match (message(smtp, made), transport(smtp)) {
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
