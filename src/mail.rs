//! Sends the mail about a job, through the server in `SYNCQL_SMTP_URL`.

use std::time::Duration;

use lettre::message::header::ContentType;
use lettre::message::{Mailbox, Mailboxes};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Tls, TlsParameters};
use lettre::{Message, SmtpTransport, Transport};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::model::{Error, Result, bail, failure};

const TIMEOUT: Duration = Duration::from_secs(20);

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn addresses(list: &str) -> Result<Vec<Mailbox>> {
    let parsed =
        list.parse::<Mailboxes>().map(Vec::from).ok().filter(|all| !all.is_empty() && !list.contains(char::is_control));
    parsed.ok_or_else(|| {
        failure!("{list:?} is no list of mail addresses")
            .with_hint("write it like 'ops@example.com, owner@example.com'")
    })
}

/// No message quotes the URL, as it may hold a password.
fn transport(address: &str) -> Result<SmtpTransport> {
    let malformed = || failure!("SYNCQL_SMTP_URL is not of the form smtp://user:password@host:port or smtps://…");
    let url = Url::parse(address).map_err(|_| malformed())?;
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let host = url.host_str().ok_or_else(malformed)?.trim_matches(['[', ']']);
    let credentials = url.password().map(|password| Credentials::new(decoded(url.username()), decoded(password)));
    let is_local = host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
    let parameters = || TlsParameters::new(host.into()).map_err(|error| Error::new(error.to_string()));
    let (tls, port) = match (url.scheme(), url.query()) {
        ("smtps", None) => (Tls::Wrapper(parameters()?), 465),
        ("smtp", Some("tls=none")) => (Tls::None, 25),
        ("smtp", Some("tls=required")) => (Tls::Required(parameters()?), 587),
        // A password leaves this machine only encrypted.
        ("smtp", None) if credentials.is_some() && !is_local => (Tls::Required(parameters()?), 587),
        ("smtp", None) => (Tls::Opportunistic(parameters()?), 25),
        _ => return Err(malformed()),
    };
    let builder =
        SmtpTransport::builder_dangerous(host).port(url.port().unwrap_or(port)).tls(tls).timeout(Some(TIMEOUT));
    Ok(credentials.into_iter().fold(builder, |builder, credentials| builder.credentials(credentials)).build())
}

/// Sends nothing if neither the job nor `SYNCQL_NOTIFY` has an address.
pub fn send(own_addresses: Option<&str>, subject: &str, body: &str) -> Result<()> {
    let Some(list) = own_addresses.map(str::to_owned).or_else(|| variable("SYNCQL_NOTIFY")) else { return Ok(()) };
    let Some(server) = variable("SYNCQL_SMTP_URL") else { bail!("SYNCQL_SMTP_URL is not set") };
    let recipients = addresses(&list)?;
    let own = format!("syncql@{}", gethostname::gethostname().to_string_lossy());
    let sender = match variable("SYNCQL_MAIL_FROM") {
        Some(given) => addresses(&given)?.remove(0),
        None => own.parse().unwrap_or_else(|_| recipients[0].clone()),
    };
    let builder = Message::builder()
        .from(sender)
        .subject(subject.replace(char::is_control, " "))
        .message_id(None)
        .header(ContentType::TEXT_PLAIN);
    let message =
        recipients.into_iter().fold(builder, |builder, recipient| builder.to(recipient)).body(body.to_owned());
    transport(&server)?
        .send(&message.map_err(|error| Error::new(error.to_string()))?)
        .map(drop)
        .map_err(|error| Error::new(error.to_string()))
}
