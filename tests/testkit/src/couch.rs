use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use url::Url;

use crate::wait_until;

/// A server that speaks CouchDB's API over plain HTTP, and an account on it.
#[derive(Clone)]
pub struct Couch {
    url: Url,
    agent: ureq::Agent,
}

impl Couch {
    /// `url` is like `http://admin:password@127.0.0.1:5984`.
    pub fn new(url: &str) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| url.scheme() == "http" && url.path() == "/");
        let url = url.context("the server's URL must look like http://admin:password@127.0.0.1:5984")?;
        // Connections are not kept, since a test may restart the server.
        let config =
            ureq::Agent::config_builder().http_status_as_error(false).proxy(None).max_idle_connections(0);
        Ok(Self { url, agent: config.timeout_global(Some(Duration::from_secs(600))).build().into() })
    }

    /// The same account at another `host:port`, such as a proxy's.
    pub fn at(&self, address: &str) -> Result<Self> {
        Self::new(&self.url().replace(&format!("@{}", self.address()), &format!("@{address}")))
    }

    /// The URL, with the account and without a trailing slash.
    pub fn url(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    /// `host:port`.
    pub fn address(&self) -> &str {
        &self.url[url::Position::BeforeHost..url::Position::AfterPort]
    }

    /// The user and the password, as the URL spells them.
    pub fn account(&self) -> (&str, &str) {
        (self.url.username(), self.url.password().unwrap_or_default())
    }

    /// Sends a request, and returns the status and the unread body.
    pub fn send(&self, method: &str, path: &str, body: &[u8]) -> Result<(u16, impl Read + use<>)> {
        let request = hyper::Request::builder().method(method).uri(format!("{}/{path}", self.url()));
        let request = request.header("content-type", "application/json").header("accept", "application/json");
        let response = self.agent.run(request.body(body)?).with_context(|| format!("{method} /{path}"))?;
        Ok((response.status().as_u16(), response.into_body().into_reader()))
    }

    /// Sends a request that must succeed. A null `body` is left out.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let body = if body.is_null() { Vec::new() } else { serde_json::to_vec(body)? };
        let (status, mut reader) = self.send(method, path, &body)?;
        let mut answer = Vec::new();
        reader.read_to_end(&mut answer)?;
        ensure!(status < 300, "{method} /{path}: {status} {}", String::from_utf8_lossy(&answer));
        Ok(serde_json::from_slice(&answer)?)
    }

    /// Reads something that must exist.
    pub fn get(&self, path: &str) -> Result<Value> {
        self.call("GET", path, &Value::Null)
    }

    /// Whether a database or document can be read.
    pub fn has(&self, path: &str) -> bool {
        matches!(self.send("GET", path, &[]), Ok((200, _)))
    }

    /// Stores revisions as they are, as a replicator does.
    pub fn store(&self, database: &str, docs: &[Value]) -> Result<()> {
        for docs in docs.chunks(2_000) {
            let body = serde_json::json!({ "new_edits": false, "docs": docs });
            let refused = self.call("POST", &format!("{database}/_bulk_docs"), &body)?;
            ensure!(refused[0].is_null(), "the server refused {}", refused[0]);
        }
        Ok(())
    }

    /// Waits for a server that is starting.
    pub fn wait_until_up(&self) -> Result<()> {
        wait_until(&format!("the server at {} is up", self.address()), || self.has("_up"))
    }

    /// Restarts a real CouchDB, however it was started. Every connection breaks.
    pub fn restart(&self) -> Result<()> {
        self.call("POST", "_node/_local/_restart", &Value::Null)?;
        wait_until("CouchDB has stopped", || !self.has("_up"))?;
        self.wait_until_up()
    }
}

/// Text as one segment of a URL's path, or as a query value.
pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}
