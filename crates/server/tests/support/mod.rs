//! A server in this process, and a plain HTTP client.
#![allow(dead_code, reason = "each test binary uses its own part")]

use std::net::SocketAddr;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{HeaderMap, Request, Response};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use server::{Account, Options, Server};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub const USER: &str = "admin";
pub const PASSWORD: &str = "password";

pub fn options(dir: &Path) -> Options {
    Options {
        listen: "127.0.0.1:0".parse().unwrap(),
        account: Account::new(USER, PASSWORD),
        ..Options::new(dir)
    }
}

pub struct Running {
    pub address: SocketAddr,
    pub client: Client,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Running {
    pub async fn start(options: Options) -> Self {
        Self::run(Server::bind(options).await.unwrap())
    }

    /// With an empty database `/db`.
    pub async fn with_database(options: Options) -> Self {
        let running = Self::start(options).await;
        assert_eq!(running.client.call("PUT", "/db", Value::Null).await.0, 201);
        running
    }

    pub fn run(server: Server) -> Self {
        let (stop, stopped) = oneshot::channel();
        let (address, client) = (server.local_addr(), Client::new(&server.url(), USER, PASSWORD));
        Self { address, client, stop, task: tokio::spawn(server.run(async { drop(stopped.await) })) }
    }

    pub async fn stop(self) {
        drop(self.stop);
        self.task.await.unwrap();
    }
}

#[derive(Clone)]
pub struct Client {
    pub base: String,
    pub headers: HeaderMap,
    http: hyper_util::client::legacy::Client<HttpConnector, Full<Bytes>>,
}

impl Client {
    pub fn new(base: &str, user: &str, password: &str) -> Self {
        let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http();
        Self { base: base.to_owned(), headers: HeaderMap::new(), http }
            .with("authorization", &basic(user, password))
            .with("content-type", "application/json")
            .with("accept", "application/json")
    }

    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(name, value.parse().unwrap());
        client
    }

    pub fn anonymous(&self) -> Self {
        let mut client = self.clone();
        client.headers.remove("authorization");
        client
    }

    /// `None` if the connection fails.
    pub async fn open(&self, method: &str, path: &str, body: impl Into<Bytes>) -> Option<Response<Incoming>> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.base));
        let mut request = request.body(Full::new(body.into())).unwrap();
        *request.headers_mut() = self.headers.clone();
        self.http.request(request).await.ok()
    }

    pub async fn text(&self, method: &str, path: &str, body: impl Into<Bytes>) -> (u16, String) {
        let response = self.open(method, path, body).await.unwrap();
        (response.status().as_u16(), rest(response).await)
    }

    /// `null` stands for no body. An answer of several lines, as from a continuous feed, becomes a list.
    pub async fn call(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let (status, text) =
            self.text(method, path, if body.is_null() { String::new() } else { body.to_string() }).await;
        let mut values: Vec<Value> =
            serde_json::Deserializer::from_str(&text).into_iter().map(Result::unwrap).collect();
        (status, if values.len() == 1 { values.remove(0) } else { values.into() })
    }

    pub async fn get(&self, path: &str) -> Value {
        let (status, value) = self.call("GET", path, Value::Null).await;
        assert_eq!(status, 200, "{path}: {value}");
        value
    }

    pub async fn status(&self, path: &str) -> u16 {
        self.text("GET", path, "").await.0
    }

    /// Writes revisions to `/db` as a replicator does.
    pub async fn replicate(&self, docs: impl IntoIterator<Item = Value>) {
        let body = json!({ "docs": Value::from_iter(docs), "new_edits": false });
        assert_eq!(self.call("POST", "/db/_bulk_docs", body).await, (201, json!([])));
    }
}

pub fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

pub async fn rest(response: Response<Incoming>) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}

/// A first revision whose body has about `bytes`.
pub fn chunk(id: &str, bytes: usize) -> Value {
    json!({ "_id": id, "_rev": "1-a", "type": "leaf", "data": id.repeat(bytes / id.len()) })
}

pub fn ids(rows: &Value) -> Vec<&str> {
    rows.as_array().unwrap().iter().map(|row| row["id"].as_str().unwrap()).collect()
}

pub fn encoded(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}
