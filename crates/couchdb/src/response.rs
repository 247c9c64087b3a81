//! Reading an answer within its deadline and size, and classifying a failure.

use std::error::Error;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use flate2::write::GzDecoder;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_ENCODING, HeaderName, LOCATION, RETRY_AFTER};
use hyper::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use replicator::RemoteError;
use replicator::task::spawned;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use streaming_fetch::Failure;
use tokio::time::{Instant, timeout};

use crate::link::Link;
use crate::tls;

/// The most that an answer about many documents may hold. The caller then asks for fewer.
pub(crate) const ANSWER_BYTES: usize = 16 << 20;
/// A connection that breaks before this much of an answer has come says nothing about the answer's size.
const WELL_BEGUN_BYTES: usize = 16 << 10;
const ERROR_BYTES: usize = 64 << 10;
const REASON_CHARS: usize = 200;
/// How CouchDB, from 3.4 on, and `livesync serve` begin to say so. The status is that of any other refusal.
const LOCKOUTS: [&str; 2] = ["Account is temporarily locked", "This address is locked out"];
/// CouchDB refuses a token of the wrong key as a bad request.
const BAD_TOKENS: [&str; 3] = ["Bad HMAC", "Bad signature", "Unknown kid"];

/// An answer whose body is still to be read.
pub struct Response {
    /// Its status.
    pub status: StatusCode,
    pub(crate) headers: HeaderMap,
    body: Incoming,
    silence: Duration,
    /// How much of the body has been read.
    received: usize,
    /// What has arrived, and is not yet inflated.
    unread: Bytes,
    gzip: Option<Box<GzDecoder<Vec<u8>>>>,
    /// The link that it comes over, and when it was asked for.
    link: Option<(Arc<Link>, Instant)>,
    /// Is set whenever bytes arrive.
    pub(crate) last_received: Option<Arc<Mutex<Option<Instant>>>>,
}

/// CouchDB's form of an error.
#[derive(Deserialize)]
pub(crate) struct Complaint {
    pub error: String,
    #[serde(default)]
    pub reason: serde_json::Value,
}

impl Complaint {
    pub fn text(&self) -> String {
        self.reason.as_str().unwrap_or(&self.error).chars().take(REASON_CHARS).collect()
    }
}

impl Response {
    pub(crate) fn new(response: hyper::Response<Incoming>, silence: Duration) -> Self {
        let (parts, body) = response.into_parts();
        let (received, unread, gzip, link, last_received) = Default::default();
        Self {
            status: parts.status,
            headers: parts.headers,
            body,
            silence,
            received,
            unread,
            gzip,
            link,
            last_received,
        }
    }

    /// Has the body inflated if it is compressed, and its pace noted.
    pub(crate) fn over(self, link: Arc<Link>, asked: Instant) -> Self {
        let is_gzip = self.header(CONTENT_ENCODING).is_some_and(|name| name.eq_ignore_ascii_case("gzip"));
        Self { gzip: is_gzip.then(|| GzDecoder::new(Vec::new()).into()), link: Some((link, asked)), ..self }
    }

    pub(crate) fn silent(silence: Duration) -> RemoteError {
        RemoteError::Unreachable(format!("it sent nothing for {} s", silence.as_secs()))
    }

    /// A header's value, if it is text.
    pub fn header(&self, name: HeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// How long the server asks to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        self.header(RETRY_AFTER)?.trim().parse().ok().map(Duration::from_secs)
    }

    /// Reads on until it has `enough` bytes, and gives itself back unless the body has ended.
    ///
    /// CouchDB sends rows one by one. A task of its own takes them on the connection's thread, where the caller's
    /// thread would have to be woken for each.
    pub(crate) async fn read(mut self, enough: usize) -> Result<(Vec<u8>, Option<Self>), RemoteError> {
        spawned(async move {
            let announced = self.body.size_hint().lower().try_into().unwrap_or(enough);
            let mut bytes = Vec::with_capacity(enough.min(announced));
            while bytes.len() < enough {
                if self.unread.is_empty() && !self.receive().await? {
                    return Ok((bytes, None));
                }
                let Some(gzip) = &mut self.gzip else {
                    bytes.extend_from_slice(&std::mem::take(&mut self.unread));
                    continue;
                };
                // One write fills only the decoder's buffer, so a bomb stops at `enough` like any other long answer.
                match gzip.write(&self.unread).and_then(|taken| gzip.flush().map(|()| taken)) {
                    Ok(taken) if taken > 0 || self.unread.is_empty() || !gzip.get_ref().is_empty() => {
                        self.unread.advance(taken)
                    }
                    _ => return Err(RemoteError::Protocol("its compressed answer is damaged".to_owned())),
                }
                bytes.append(gzip.get_mut());
            }
            Ok((bytes, Some(self)))
        })
        .await
    }

    /// Waits for more of the body, and tells whether there was any.
    async fn receive(&mut self) -> Result<bool, RemoteError> {
        let frame = timeout(self.silence, self.body.frame()).await.map_err(|_| Self::silent(self.silence))?;
        let error = match frame {
            Some(Ok(frame)) => {
                self.unread = frame.into_data().unwrap_or_default();
                self.received += self.unread.len();
                self.last_received.iter().for_each(|time| *time.lock() = Some(Instant::now()));
                return Ok(true);
            }
            Some(Err(error)) => unreachable(&error),
            None if self.received > 0
                && self.gzip.as_mut().is_some_and(|gzip| gzip.try_finish().is_err()) =>
            {
                RemoteError::Unreachable("its answer was cut short".to_owned())
            }
            None => {
                self.link.iter().for_each(|(link, asked)| link.note(*asked, self.received));
                return Ok(false);
            }
        };
        Err(if self.received >= WELL_BEGUN_BYTES { RemoteError::CutShort } else { error })
    }

    /// Succeeds for any successful answer.
    pub(crate) async fn accept(self) -> Result<(), RemoteError> {
        self.json::<serde::de::IgnoredAny>(ANSWER_BYTES).await.map(drop)
    }

    /// The JSON of a successful answer of at most `limit` bytes.
    pub(crate) async fn json<T: DeserializeOwned>(self, limit: usize) -> Result<T, RemoteError> {
        if !self.status.is_success() {
            return Err(self.failure().await.0);
        }
        let bytes = self.bytes(limit).await?;
        serde_json::from_slice(&bytes).map_err(|error| match bytes.trim_ascii_start().first() {
            Some(b'<') => web_page(),
            // A proxy that loses the server in mid-answer may still end its own answer properly.
            _ if error.is_eof() && bytes.len() >= WELL_BEGUN_BYTES => RemoteError::CutShort,
            _ if error.is_eof() => RemoteError::Unreachable("its answer was cut short".to_owned()),
            Some(b'{' | b'[') if error.to_string().starts_with("recursion limit") => {
                RemoteError::Protocol("its JSON is nested more than 128 levels deep".to_owned())
            }
            // serde's own message can quote content.
            Some(b'{' | b'[') => RemoteError::Protocol("its JSON does not have the expected form".to_owned()),
            _ => RemoteError::NotCouchDb("it is not JSON".to_owned()),
        })
    }

    /// What an unsuccessful answer means, and the `reason` if CouchDB gave one.
    pub(crate) async fn failure(self) -> (RemoteError, Option<String>) {
        let (status, retry_after) = (self.status.as_u16(), self.retry_after());
        let location = self.headers.get(LOCATION).cloned();
        let body = self.bytes(ERROR_BYTES).await.unwrap_or_default();
        let complaint = serde_json::from_slice::<Complaint>(&body).ok();
        let reason = complaint.as_ref().map(Complaint::text);
        // A node of a cluster that is down or in maintenance is reported with 412.
        let is_node_down = complaint.is_some_and(|complaint| complaint.error == "nodedown");
        let error = match (status, reason.clone()) {
            (413, _) => RemoteError::TooLarge,
            _ if is_node_down || Failure::from_status(status, retry_after).retryable => {
                RemoteError::Busy { status, retry_after }
            }
            (403, Some(reason)) if LOCKOUTS.iter().any(|start| reason.starts_with(start)) => {
                RemoteError::TooManyLogins
            }
            (400, Some(reason)) if BAD_TOKENS.contains(&reason.as_str()) => {
                RemoteError::Denied(format!("it does not know the JWT's key ({reason})"))
            }
            (401 | 403, Some(reason)) => RemoteError::Denied(reason),
            (403, None) => RemoteError::Intercepted("HTTP 403".to_owned()),
            // These ask for a password of the proxy's own, which waiting does not supply.
            (401 | 407, None) => {
                RemoteError::Denied(format!("HTTP {status} from a proxy in front of CouchDB"))
            }
            (404, Some(_)) => RemoteError::NoDatabase,
            (_, Some(reason)) => RemoteError::Protocol(format!("HTTP {status}: {reason}")),
            (_, None) => RemoteError::NotCouchDb(match location.as_ref().and_then(|to| to.to_str().ok()) {
                Some(to) => format!("it redirects to {}", to.split('?').next().unwrap_or(to)),
                None => format!("HTTP {status} without CouchDB's JSON"),
            }),
        };
        (error, reason)
    }

    /// The whole body, if it has at most `limit` bytes.
    pub async fn bytes(self, limit: usize) -> Result<Vec<u8>, RemoteError> {
        match self.read(limit + 1).await? {
            (bytes, None) => Ok(bytes),
            (_, Some(_)) => Err(RemoteError::TooLarge),
        }
    }
}

/// The error for a web page in the place of an answer.
pub fn web_page() -> RemoteError {
    RemoteError::Intercepted("a web page, such as a login page".to_owned())
}

/// Classifies a failure below HTTP by its innermost cause.
pub(crate) fn unreachable(error: &(dyn Error + 'static)) -> RemoteError {
    // `io::Error::source` skips the error that it wraps.
    let inner: Option<&(dyn Error + 'static)> = match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    };
    if let Some(error) = error.downcast_ref() {
        return RemoteError::Tls(tls::explain(error));
    }
    match inner {
        _ if error.downcast_ref().is_some_and(hyper::Error::is_parse) => {
            RemoteError::NotCouchDb("it is not HTTP; the address may need https://".to_owned())
        }
        Some(inner) => unreachable(inner),
        None => RemoteError::Unreachable(error.to_string()),
    }
}
