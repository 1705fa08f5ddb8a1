//! Sends one request to a service, at its rate, and again where that is safe.

use std::io::Read;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ureq::http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, LOCATION, RETRY_AFTER};
use ureq::http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Timeout};
use url::{Position, Url};

use super::Options;
use super::auth::Auth;
use super::options::header_value;
use crate::backend::link::CONNECT_TIMEOUT;
use crate::model::{Cancel, Error, ErrorKind, Result, Value, bail, failure, is_secret_name, time};

const MAX_REDIRECTS: usize = 5;
/// The wait before the first retry, unless the service names one. Each later one is twice as long.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub(super) struct Response {
    /// After any redirects.
    pub url: Url,
    status: StatusCode,
    pub headers: HeaderMap,
    pub body: String,
}

impl Response {
    pub fn header(&self, name: ureq::http::HeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn retry_after(&self) -> Option<Duration> {
        let text = self.header(RETRY_AFTER)?.trim();
        let until = || {
            Some(jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?.as_microsecond() - time::now())
        };
        text.parse()
            .ok()
            .map(Duration::from_secs)
            .or_else(|| until().map(|micros| Duration::from_micros(micros.max(0) as u64)))
    }
}

/// Why there is no response.
enum Fault {
    NotSent(String),
    /// The service may have acted.
    Lost(String),
    Final(Error),
}

pub(super) struct Client {
    pub base: Url,
    auth: Auth,
    /// For plain HTTP and for TLS, whose certificates take a while to load.
    agents: [OnceLock<Agent>; 2],
    next_turn: Mutex<Instant>,
    cancel: Cancel,
}

/// Without the query, which may hold a key.
pub(super) fn shown(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath])
}

impl Client {
    pub fn new(base: Url, options: &Options, cancel: &Cancel) -> Result<Self> {
        Ok(Self {
            base,
            auth: Auth::new(&options.credentials)?,
            agents: Default::default(),
            next_turn: Mutex::new(Instant::now()),
            cancel: cancel.clone(),
        })
    }

    /// Where a link or a redirect leads, if that is within the service.
    pub fn follow(&self, from: &Url, link: &str) -> Result<Url> {
        let url =
            from.join(link).map_err(|error| failure!("the service points to something that is no URL: {error}"))?;
        if url.origin() != self.base.origin() {
            return Err(failure!(
                "the service points to another origin, {}, which gets no request",
                url.origin().ascii_serialization()
            )
            .with_hint("if the service has moved, attach its new address"));
        }
        Ok(url)
    }

    /// A status that refuses a write is an error of that row.
    pub fn call(&self, method: &Method, url: &Url, options: &Options, body: &str) -> Result<Response> {
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
        headers.extend((!body.is_empty()).then(|| (CONTENT_TYPE, HeaderValue::from_static("application/json"))));
        headers.extend(options.headers.clone());
        let (mut at, mut refused, mut redirects) = (url.clone(), None::<String>, 0);
        let outcome = loop {
            let authorization =
                self.auth.header(refused.as_deref(), |url, basic, form| self.token(url, basic, form, options))?;
            if let Some(value) = &authorization {
                headers.insert(AUTHORIZATION, header_value("Authorization", value)?);
            }
            let response = match self.persist(method, &at, &headers, body, (options, *method != Method::POST)) {
                Ok(response) => response,
                Err(error) => break Err(error),
            };
            // Any other redirect would turn a write into a GET.
            let may_redirect = *method == Method::GET || matches!(response.status.as_u16(), 307 | 308);
            match (response.status.as_u16(), response.header(LOCATION)) {
                (200..=299, _) => break Ok(response),
                (303, _) if *method == Method::POST => break Ok(response),
                (300..=399, Some(_)) if redirects == MAX_REDIRECTS => {
                    break Err(failure!("there are too many redirects"));
                }
                (300..=399, Some(link)) if may_redirect => (at, redirects) = (self.follow(&at, link)?, redirects + 1),
                (401, _) if refused.is_none() && matches!(self.auth, Auth::Client { .. }) => refused = authorization,
                (status, _) => {
                    let is_of_row = *method != Method::GET && !matches!(status, 300..=399 | 401 | 429);
                    let error = refusal(&response, &headers, options);
                    let error = if *method == Method::POST && status >= 500 && status != 503 {
                        error.context(UNKNOWN)
                    } else {
                        error
                    };
                    break Err(error.of_kind(if is_of_row { ErrorKind::Row } else { ErrorKind::Failed }));
                }
            }
        };
        outcome.map_err(|error| error.context(format!("{method} {}", shown(url))))
    }

    fn token(&self, url: &Url, basic: &str, form: &str, options: &Options) -> Result<String> {
        let form_type = HeaderValue::from_static("application/x-www-form-urlencoded");
        let headers = HeaderMap::from_iter([
            (AUTHORIZATION, header_value("Authorization", basic)?),
            (CONTENT_TYPE, form_type),
            (ACCEPT, HeaderValue::from_static("application/json")),
        ]);
        let response = self.persist(&Method::POST, url, &headers, form, (options, true));
        let body = response.and_then(|response| {
            if response.status.is_success() { Ok(response.body) } else { Err(refusal(&response, &headers, options)) }
        });
        body.map_err(|error| error.context(format!("no token from {}", shown(url))))
    }

    /// Tries until there is an answer that another try would not change. With `is_repeatable`, that includes a
    /// request which the service may have carried out.
    fn persist(
        &self,
        method: &Method,
        url: &Url,
        headers: &HeaderMap,
        body: &str,
        (options, is_repeatable): (&Options, bool),
    ) -> Result<Response> {
        let mut attempt = 0;
        loop {
            self.wait_for_turn(options.pause)?;
            let (outcome, may_retry) = (self.exchange(method, url, headers, body, options), attempt < options.retries);
            let asked = match outcome {
                // The last try has deleted it.
                Ok(response)
                    if attempt > 0 && *method == Method::DELETE && response.status == StatusCode::NOT_FOUND =>
                {
                    return Ok(Response { status: StatusCode::NO_CONTENT, ..response });
                }
                Ok(response) => match response.status.as_u16() {
                    429 | 503 if may_retry => response.retry_after(),
                    500.. if may_retry && is_repeatable => response.retry_after(),
                    _ => return Ok(response),
                },
                Err(Fault::Final(error)) => return Err(error),
                Err(Fault::Lost(cause)) if !is_repeatable => bail!("{UNKNOWN}: {cause}"),
                Err(Fault::NotSent(cause) | Fault::Lost(cause)) if !may_retry => bail!("{cause}"),
                Err(_) => None,
            };
            let wait = asked.unwrap_or((FIRST_WAIT * (1 << attempt.min(8))).mul_f64(0.75 + fastrand::f64() / 2.0));
            if wait > LONGEST_WAIT {
                bail!(
                    "the service asks to wait {} seconds, and syncql waits at most {}",
                    wait.as_secs(),
                    LONGEST_WAIT.as_secs()
                );
            }
            // What the service asks for holds for the requests in parallel too.
            let mut turn = self.next_turn.lock();
            *turn = (*turn).max(Instant::now() + asked.unwrap_or_default());
            drop(turn);
            self.cancel.sleep(wait)?;
            attempt += 1;
        }
    }

    fn wait_for_turn(&self, pause: Duration) -> Result<()> {
        let mut next = self.next_turn.lock();
        let turn = (*next).max(Instant::now());
        *next = turn + pause;
        drop(next);
        self.cancel.sleep(turn.saturating_duration_since(Instant::now()))
    }

    fn agent(&self, url: &Url) -> &Agent {
        let is_secure = url.scheme() == "https";
        self.agents[usize::from(is_secure)].get_or_init(|| {
            let roots = if is_secure { rustls_native_certs::load_native_certs().certs } else { Vec::new() };
            let roots = RootCerts::from(roots.iter().map(|root| Certificate::from_der(root).to_owned()));
            #[expect(
                deprecated,
                reason = "it lacks post-quantum key exchange, but builds with nothing but a C compiler"
            )]
            let provider = Arc::new(rustls::crypto::ring::default_provider());
            let config = Agent::config_builder()
                .tls_config(TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider).build())
                .http_status_as_error(false)
                .max_redirects(0)
                .timeout_connect(Some(CONNECT_TIMEOUT))
                .max_idle_connections(64)
                .max_idle_connections_per_host(64)
                // Shorter than servers keep a connection: a POST into one that was just closed has an unknown outcome.
                .max_idle_age(Duration::from_secs(1))
                .user_agent(concat!("syncql/", env!("CARGO_PKG_VERSION")));
            config.build().into()
        })
    }

    /// A read is given up on Ctrl-C. A write is waited for, so that its outcome is known.
    fn exchange(
        &self,
        method: &Method,
        url: &Url,
        headers: &HeaderMap,
        body: &str,
        options: &Options,
    ) -> Result<Response, Fault> {
        let request = Request::builder().method(method).uri(&url[..Position::AfterQuery]).body(body.to_owned());
        let mut request = request.map_err(|error| Fault::Final(failure!("this cannot be requested: {error}")))?;
        request.headers_mut().clone_from(headers);
        let (agent, url, limits) = (self.agent(url).clone(), url.clone(), (options.timeout, options.max_megabytes));
        if *method != Method::GET {
            return transfer(&agent, request, url, limits);
        }
        let (sender, receiver) = channel();
        std::thread::spawn(move || sender.send(transfer(&agent, request, url, limits)).ok());
        loop {
            match receiver.recv_timeout(Duration::from_millis(50)) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Timeout) => self.cancel.check().map_err(Fault::Final)?,
                Err(RecvTimeoutError::Disconnected) => return Err(Fault::Final(failure!("the request broke off"))),
            }
        }
    }
}

const UNKNOWN: &str = "the service may or may not have taken the row, so it was not sent again";

fn transfer(
    agent: &Agent,
    request: Request<String>,
    url: Url,
    (timeout, megabytes): (Duration, u64),
) -> Result<Response, Fault> {
    let sent = match request.body().is_empty() {
        true => agent.run(agent.configure_request(request.map(drop)).timeout_global(Some(timeout)).build()),
        false => agent.run(agent.configure_request(request).timeout_global(Some(timeout)).build()),
    };
    let (parts, body) = sent.map_err(|error| fault(error, timeout))?.into_parts();
    let (limit, mut bytes) = (megabytes << 20, Vec::new());
    body.into_reader().take(limit + 1).read_to_end(&mut bytes).map_err(|error| fault(error.into(), timeout))?;
    if bytes.len() as u64 > limit {
        return Err(Fault::Final(
            failure!("the response is larger than {megabytes} MB")
                .with_hint("ask for smaller pages, or raise max_megabytes"),
        ));
    }
    let (body, is_broken) = encoding_rs::UTF_8.decode_with_bom_removal(&bytes);
    if is_broken && parts.status.is_success() {
        return Err(Fault::Final(failure!("the response is not UTF-8")));
    }
    Ok(Response { url, status: parts.status, headers: parts.headers, body: body.into_owned() })
}

fn fault(error: ureq::Error, timeout: Duration) -> Fault {
    use std::io::ErrorKind::{ConnectionRefused, HostUnreachable, InvalidData, NetworkUnreachable};
    match error {
        ureq::Error::Timeout(Timeout::Connect | Timeout::Resolve)
        | ureq::Error::HostNotFound
        | ureq::Error::ConnectionFailed => Fault::NotSent(format!("cannot connect: {error}")),
        ureq::Error::Timeout(_) => Fault::Lost(format!("there was no answer within {} seconds", timeout.as_secs_f64())),
        ureq::Error::Io(error) if matches!(error.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable) => {
            Fault::NotSent(format!("cannot connect: {error}"))
        }
        // This is how TLS refuses a certificate.
        ureq::Error::Io(error) if error.kind() == InvalidData => Fault::Final(error.into()),
        ureq::Error::Io(error) => Fault::Lost(error.to_string()),
        ureq::Error::Protocol(error) => Fault::Lost(error.to_string()),
        ureq::Error::BadUri(_) => Fault::Final(failure!("the URL cannot be requested")),
        other => Fault::Final(Error::new(other.to_string())),
    }
}

/// The status and the start of the body, without anything of the request's that the service may have echoed.
fn refusal(response: &Response, sent: &HeaderMap, options: &Options) -> Error {
    let credentials =
        [&options.credentials.password, &options.credentials.client_secret].into_iter().flatten().cloned();
    let headers = sent
        .iter()
        .filter(|(name, _)| ![ACCEPT, CONTENT_TYPE].contains(name))
        .filter_map(|(_, value)| value.to_str().ok());
    let keys = response.url.query_pairs().filter(|(name, _)| is_secret_name(name)).map(|(_, value)| value.into_owned());
    let secrets =
        headers.filter_map(|value| value.rsplit(' ').next()).map(str::to_owned).chain(credentials).chain(keys);
    let body = response.body.replace(response.url.query().unwrap_or("\0"), "…");
    let body = secrets.filter(|secret| secret.len() > 2).fold(body, |body, secret| body.replace(&secret, "********"));
    match body.trim() {
        text if text.is_empty() || text == "null" || text.starts_with('<') => failure!("{}", response.status),
        text => failure!(
            "{}: {}",
            response.status,
            Value::Text(&text.split_whitespace().take(80).collect::<Vec<_>>().join(" ")).quoted()
        ),
    }
}
