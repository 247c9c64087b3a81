//! Addressing a bucket, and sending it one signed request.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use codec::settings::RemoteSettings;
use couchdb::http::{Client, Response, encoded};
use couchdb::{Options, OptionsError};
use hyper::header::{CACHE_CONTROL, DATE, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method};
use jiff::{SignedDuration, Timestamp};
use replicator::RemoteError;
use rusty_s3::actions::{DeleteObject, GetObject, PutObject};
use rusty_s3::{Credentials, S3Action, UrlStyle};
use secrecy::ExposeSecret;
use url::Url;

/// How long a signature lasts. It is part of the URL, which a proxy may log.
const SIGNATURE_LIFE: Duration = Duration::from_secs(300);
const TOLERATED_SKEW_SECONDS: u64 = 30;

/// One prefix of one bucket.
pub struct S3 {
    pub(crate) http: Client,
    pub(crate) prefix: String,
    bucket: rusty_s3::Bucket,
    keys: Credentials,
    address: String,
    /// How many seconds the server's clock is ahead of this one.
    skew: AtomicI64,
}

/// Why settings name no usable bucket. No variant quotes a secret.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    /// The endpoint, the bucket's name or the prefix.
    #[error("the bucket's address cannot be used: {0}")]
    Address(&'static str),
    /// Either key is missing.
    #[error("a bucket needs an access key and a secret key")]
    NoKeys,
    /// The connection's options.
    #[error(transparent)]
    Options(#[from] OptionsError),
}

/// A request, before it is signed.
pub(crate) struct Request<'a> {
    pub method: Method,
    /// An object's name, or `None` for the bucket itself.
    pub name: Option<&'a str>,
    pub query: Vec<(&'static str, String)>,
    pub headers: Vec<(&'static str, String)>,
    pub body: Bytes,
}

impl<'a> Request<'a> {
    pub fn new(method: Method, name: Option<&'a str>) -> Self {
        Self { method, name, query: Vec::new(), headers: Vec::new(), body: Bytes::new() }
    }
}

impl S3 {
    /// The bucket that `remote` names, with its keys and headers. Nothing is sent yet.
    pub fn new(remote: RemoteSettings, options: &Options) -> Result<Self, SetupError> {
        let place = remote.bucket.ok_or(SetupError::Address("the settings are those of a CouchDB"))?;
        let (key, secret) = remote.user.zip(remote.password).ok_or(SetupError::NoKeys)?;
        let name = remote.database;
        if encoded(&name).to_string() != name || name.starts_with('.') {
            return Err(SetupError::Address("a bucket's name has only letters, digits, dots and dashes"));
        }
        // A URL cannot spell these, so its requests would reach other objects than the listing names.
        if place.prefix.split('/').rev().skip(1).any(|folder| matches!(folder, "." | "..")) {
            return Err(SetupError::Address("the prefix has a folder named . or .."));
        }
        let server = remote.url.trim_end_matches('/');
        let endpoint = Url::parse(&format!("{server}/")).map_err(|_| OptionsError::Url)?;
        let style = if place.path_style { UrlStyle::Path } else { UrlStyle::VirtualHost };
        let address = format!("{server}/{name}/{}", place.prefix);
        let bucket = rusty_s3::Bucket::new(endpoint, style, name, place.region).map_err(|_| {
            SetupError::Address("the bucket's name cannot be part of this host's; use path style")
        })?;
        let fresh = HeaderMap::from_iter([(CACHE_CONTROL, HeaderValue::from_static("no-cache"))]);
        Ok(Self {
            http: Client::new(bucket.base_url().as_str(), fresh, &remote.custom_headers, options)?,
            prefix: place.prefix,
            bucket,
            keys: Credentials::new(key, secret.expose_secret()),
            address,
            skew: 0.into(),
        })
    }

    /// The endpoint, the bucket and the prefix, for people to read.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Returns once the headers are in, whatever the status. A server refuses a signature whose time is far from its
    /// own, so after such a refusal the server's clock is used.
    pub(crate) async fn send(&self, request: &Request<'_>) -> Result<Response, RemoteError> {
        let skew = self.skew.load(Ordering::Relaxed);
        let response = self.send_at(request, skew).await?;
        let date = response.header(DATE).and_then(|date| jiff::fmt::rfc2822::parse(date).ok());
        match date.map(|date| date.timestamp().as_second() - Timestamp::now().as_second()) {
            Some(found)
                if response.status.is_client_error() && found.abs_diff(skew) > TOLERATED_SKEW_SECONDS =>
            {
                self.skew.store(found, Ordering::Relaxed);
                self.send_at(request, found).await
            }
            _ => Ok(response),
        }
    }

    async fn send_at(&self, request: &Request<'_>, skew: i64) -> Result<Response, RemoteError> {
        let unsendable = || RemoteError::Protocol("its ETag cannot be sent back".to_owned());
        let mut headers = HeaderMap::new();
        for (name, value) in &request.headers {
            headers.insert(HeaderName::from_static(name), value.parse().map_err(|_| unsendable())?);
        }
        let key = request.name.map(|name| format!("{}{name}", self.prefix)).unwrap_or_default();
        let (bucket, keys) = (&self.bucket, Some(&self.keys));
        let url = match request.method {
            Method::PUT => sign(PutObject::new(bucket, keys, &key), request, skew),
            Method::DELETE => sign(DeleteObject::new(bucket, keys, &key), request, skew),
            _ => sign(GetObject::new(bucket, keys, &key), request, skew),
        };
        let sent = self.http.send(
            request.method.clone(),
            url.as_str(),
            headers,
            request.body.clone(),
            Duration::ZERO,
        );
        sent.await.map_err(|error| match error {
            RemoteError::NotCouchDb(reason) => RemoteError::Protocol(reason),
            error => error,
        })
    }
}

/// The custom headers are added afterwards and stay unsigned, since a proxy may take them off.
fn sign<'a>(mut action: impl S3Action<'a>, request: &Request<'_>, skew: i64) -> Url {
    request.query.iter().for_each(|(name, value)| action.query_mut().insert(*name, value.clone()));
    request.headers.iter().for_each(|(name, value)| action.headers_mut().insert(*name, value.clone()));
    let now = Timestamp::now();
    action.sign_with_time(SIGNATURE_LIFE, &now.checked_add(SignedDuration::from_secs(skew)).unwrap_or(now))
}
