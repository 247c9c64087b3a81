use std::collections::HashMap;

use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderName};
use hyper::{HeaderMap, Method, StatusCode};
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Refusal, Result};
use crate::app::App;

/// The largest body of a request that carries ids or a selector rather than documents.
const QUERY_BYTES: u64 = 16 << 20;

pub struct Request {
    pub method: Method,
    /// The path's segments, decoded, without empty ones.
    pub path: Vec<String>,
    pub query: Query,
    pub headers: HeaderMap,
    pub body: Option<Incoming>,
}

pub struct Query(HashMap<String, String>);

impl Request {
    pub fn new(request: hyper::Request<Incoming>) -> Result<Self> {
        let (parts, body) = request.into_parts();
        let segments = parts.uri.path().split('/').filter(|segment| !segment.is_empty());
        // CouchDB reads `+` as a space in paths too.
        let path = segments
            .map(|segment| percent_decode_str(&segment.replace('+', " ")).decode_utf8().map(String::from));
        let path =
            path.collect::<Result<_, _>>().map_err(|_| Refusal::bad_request("The path is not UTF-8."))?;
        let query = Query::parse(parts.uri.query().unwrap_or_default().as_bytes());
        Ok(Self { method: parts.method, path, query, headers: parts.headers, body: Some(body) })
    }

    /// A header's value, or an empty text.
    pub fn header(&self, name: HeaderName) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub fn require_json(&self) -> Result<()> {
        let media_type = self.header(CONTENT_TYPE).split(';').next().unwrap_or_default();
        if media_type.trim().eq_ignore_ascii_case("application/json") {
            return Ok(());
        }
        let reason = "Content-Type must be application/json";
        Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "bad_content_type", reason))
    }

    /// The body of a request that carries no documents.
    pub async fn json<T: DeserializeOwned + Send + 'static>(&mut self, app: &App) -> Result<T> {
        self.require_json()?;
        let upload = app.uploads.receive(self, QUERY_BYTES.min(app.limits.request_bytes)).await?;
        app.readers.run(move || Ok(serde_json::from_slice(&upload.into_bytes()?)?)).await
    }
}

impl Query {
    pub fn parse(form: &[u8]) -> Self {
        Self(form_urlencoded::parse(form).into_owned().collect())
    }

    /// Adds parameters that came in a body.
    pub fn extend(&mut self, members: impl IntoIterator<Item = (String, Value)>) {
        self.0.extend(members.into_iter().map(|(name, value)| (name, value.to_string())));
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// A number, a Boolean, a quoted key or a list.
    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.text(name).map(serde_json::from_str).transpose().map_err(|_| {
            Refusal::new(
                StatusCode::BAD_REQUEST,
                "query_parse_error",
                format!("`{name}` has an invalid value."),
            )
        })
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.json(name)?.unwrap_or(false))
    }

    /// Refuses a flag that would change the answer, rather than ignore it.
    pub fn refuse(&self, name: &str) -> Result<()> {
        if self.flag(name)? { Err(Refusal::not_implemented(format!("`{name}`"))) } else { Ok(()) }
    }
}
