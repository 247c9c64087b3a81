//! Addressing a database, and sending it one request.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use codec::settings::RemoteSettings;
use compress::Gzip;
use hyper::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use replicator::task::blocking;
use replicator::{Limit, RemoteError};
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use crate::Proxy;
use crate::auth::Login;
use crate::http::{Client, encoded};
use crate::link::Link;
use crate::response::{ANSWER_BYTES, Response};

const WRITE_BYTES: usize = 4 << 20;
const ROWS: usize = 10_000;
/// A smaller request is sent as it is.
const COMPRESSED_BYTES: usize = 16 << 10;
const GZIP: HeaderValue = HeaderValue::from_static("gzip");

/// One database on a server. Clones share its connections.
#[derive(Clone)]
pub struct Database(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub server: String,
    pub url: String,
    pub http: Client,
    login: Login,
    /// Set by the first answer, to its refusal if it refused the account.
    refusal: OnceCell<Option<RemoteError>>,
    upward: Link,
    downward: Arc<Link>,
    /// Whether a compressed request gets through, once that is known. CouchDB takes one, but not every proxy does.
    takes_gzip: OnceLock<bool>,
    /// The most that one write sends, and the most rows that one request asks for.
    pub write_bytes: Limit,
    pub rows: Limit,
    /// When bytes of documents last arrived.
    pub last_received: Arc<Mutex<Option<Instant>>>,
    /// Whether the feed's id filter may stand in for `_all_docs`, as learnt from the database's information.
    pub has_quick_id_filter: AtomicBool,
}

/// How to reach a server.
#[derive(Clone)]
pub struct Options {
    /// Whether the password is exchanged for a cookie, which spares a server that hashes passwords slowly. Otherwise it
    /// goes with every request, as official peers send it.
    pub uses_cookie: bool,
    /// PEM certificates to trust beside the system's. Verification cannot be turned off.
    pub ca_file: Option<PathBuf>,
    /// The way out of this network.
    pub proxy: Proxy,
    /// How long the server may stay silent.
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { uses_cookie: false, ca_file: None, proxy: Proxy::Direct, timeout: Duration::from_secs(60) }
    }
}

/// Why [`Options`] or an address cannot be used. No variant quotes a secret.
#[derive(Debug, thiserror::Error)]
pub enum OptionsError {
    /// The address.
    #[error("the server's address is not an http or https URL")]
    Url,
    /// A custom header.
    #[error("the custom header {0:?} has a character that HTTP does not allow")]
    Header(String),
    /// The CA file.
    #[error("could not use the CA file {}: {reason}", path.display())]
    CaFile {
        /// Where it was looked for.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// The system's certificates, with what went wrong in reading them.
    #[error(
        "found no certificate authority to trust{0}; install the system's CA certificates, or check SSL_CERT_FILE"
    )]
    NoAuthorities(String),
    /// The proxy that the environment names.
    #[error("only http:// proxies are supported; check HTTPS_PROXY, HTTP_PROXY and ALL_PROXY")]
    Proxy,
    /// The JWT settings.
    #[error("could not set up JWT authentication: {0}")]
    Jwt(&'static str),
    /// The TLS library.
    #[error("could not set up TLS")]
    Tls(#[from] rustls::Error),
}

impl Database {
    /// The database that `remote` names, with its account and headers. Nothing is sent yet.
    pub fn new(remote: RemoteSettings, options: Options) -> Result<Self, OptionsError> {
        let server = remote.url.trim_end_matches('/').to_owned();
        let url = format!("{server}/{}", encoded(&remote.database));
        let json = HeaderValue::from_static("application/json");
        let headers = HeaderMap::from_iter([(ACCEPT, json.clone()), (CONTENT_TYPE, json)]);
        let http = Client::new(&url, headers, &remote.custom_headers, &options)?;
        let login = Login::new(&remote, options.uses_cookie)?;
        Ok(Self(Arc::new(Inner {
            server,
            url,
            http,
            login,
            refusal: OnceCell::new(),
            upward: Link::default(),
            downward: Arc::default(),
            takes_gzip: OnceLock::new(),
            write_bytes: Limit::new(WRITE_BYTES),
            rows: Limit::new(ROWS),
            last_received: Arc::default(),
            has_quick_id_filter: false.into(),
        })))
    }

    /// Asks for a path below the server's URL.
    pub(crate) async fn server_json(&self, path: &str) -> Result<Value, RemoteError> {
        let url = format!("{}{path}", self.0.server);
        self.send_to(Method::GET, &url, Bytes::new(), Duration::ZERO).await?.json(ANSWER_BYTES).await
    }

    /// Sends a request below the database's URL, and returns once the headers are in, whatever the status.
    pub(crate) async fn send(
        &self,
        method: Method,
        path: &str,
        body: impl Into<Bytes>,
    ) -> Result<Response, RemoteError> {
        self.send_to(method, &format!("{}{path}", self.0.url), body.into(), Duration::ZERO).await
    }

    /// `wait` is how long the request itself asks the server to wait.
    pub(crate) async fn send_to(
        &self,
        method: Method,
        url: &str,
        body: Bytes,
        wait: Duration,
    ) -> Result<Response, RemoteError> {
        // From 3.4 on CouchDB locks an account after five failures. So the first request goes alone, and if it is
        // refused no other is sent.
        let mut first = None;
        let refusal = self.0.refusal.get_or_init(|| async {
            let answer = match self.send_as_user(method.clone(), url, body.clone(), wait).await {
                Ok(response) if matches!(response.status.as_u16(), 401 | 403) => {
                    Err(response.failure().await.0)
                }
                answer => answer,
            };
            let refusal = first.insert(answer).as_ref().err();
            refusal
                .filter(|error| matches!(error, RemoteError::Denied(_) | RemoteError::TooManyLogins))
                .cloned()
        });
        match (refusal.await.clone(), first) {
            (Some(refusal), _) => Err(refusal),
            (None, Some(answer)) => answer,
            (None, None) => self.send_as_user(method, url, body, wait).await,
        }
    }

    async fn send_as_user(
        &self,
        method: Method,
        url: &str,
        body: Bytes,
        wait: Duration,
    ) -> Result<Response, RemoteError> {
        if let Login::Session { request, .. } = &self.0.login {
            if self.0.login.header().is_some() {
                let response = self.send_compressed(method.clone(), url, body.clone(), wait).await?;
                // An expired cookie counts as anonymous.
                if response.status != StatusCode::UNAUTHORIZED {
                    return Ok(response);
                }
            }
            let (session, request) =
                (format!("{}/_session", self.0.server), request.expose_secret().to_owned());
            self.send_compressed(Method::POST, &session, request.into(), Duration::ZERO)
                .await?
                .accept()
                .await?;
        }
        self.send_compressed(method, url, body, wait).await
    }

    /// Compresses the body where that pays and works.
    async fn send_compressed(
        &self,
        method: Method,
        url: &str,
        body: Bytes,
        wait: Duration,
    ) -> Result<Response, RemoteError> {
        let Inner { upward, takes_gzip, .. } = &*self.0;
        if body.len() < COMPRESSED_BYTES || upward.is_fast() || takes_gzip.get() == Some(&false) {
            return self.send_once(method, url, (body, None), wait).await;
        }
        let plain = body.clone();
        let compressed = blocking(move || Gzip::whole(&plain)).await.into();
        let mut response = self.send_once(method.clone(), url, (compressed, Some(GZIP)), wait).await?;
        // Proxies refuse it in many ways. These three statuses have causes of their own.
        let may_be_refused =
            !response.status.is_success() && !matches!(response.status.as_u16(), 401 | 413 | 429);
        let is_repeated = may_be_refused && takes_gzip.get() != Some(&true);
        if is_repeated {
            response = self.send_once(method, url, (body, None), wait).await?;
        }
        if response.status.is_success() {
            takes_gzip.get_or_init(|| !is_repeated);
        }
        Ok(response)
    }

    async fn send_once(
        &self,
        method: Method,
        url: &str,
        (body, encoding): (Bytes, Option<HeaderValue>),
        wait: Duration,
    ) -> Result<Response, RemoteError> {
        let Inner { http, login, upward, downward, .. } = &*self.0;
        let mut headers = HeaderMap::from_iter(login.header());
        headers.extend(encoding.map(|encoding| (CONTENT_ENCODING, encoding)));
        headers.extend((!downward.is_fast()).then_some((ACCEPT_ENCODING, GZIP)));
        let (began, bytes) = (Instant::now(), body.len());
        let response = http.send(method, url, headers, body, wait).await?;
        login.remember(&response.headers);
        if response.status.is_success() {
            upward.note(began, bytes);
        }
        Ok(response.over(downward.clone(), began))
    }
}
