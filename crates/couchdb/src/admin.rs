//! Requests about the server and the database as a whole.

use std::time::Duration;

use bytes::Bytes;
use hyper::{Method, StatusCode};
use replicator::RemoteError;
use serde_json::Value;
use streaming_fetch::PageStyle;

use crate::Database;
use crate::response::ANSWER_BYTES;

impl Database {
    /// Creates the database, and tells whether it was this call that did. It needs a server admin.
    pub async fn create(&self) -> Result<bool, RemoteError> {
        let response = self.send(Method::PUT, "", "").await?;
        if response.status == StatusCode::PRECONDITION_FAILED {
            Ok(false)
        } else {
            response.accept().await.map(|()| true)
        }
    }

    /// Deletes the database. It needs a server admin.
    pub async fn delete(&self) -> Result<(), RemoteError> {
        self.send(Method::DELETE, "", "").await?.accept().await
    }

    /// Who may use the database: its `_security` object.
    pub async fn security(&self) -> Result<Value, RemoteError> {
        self.send(Method::GET, "/_security", "").await?.json(ANSWER_BYTES).await
    }

    /// Replaces that object. It needs an admin.
    pub async fn set_security(&self, security: &Value) -> Result<(), RemoteError> {
        self.send(Method::PUT, "/_security", security.to_string()).await?.accept().await
    }

    /// Starts a compaction. It needs an admin of the database.
    pub async fn compact(&self) -> Result<(), RemoteError> {
        self.send(Method::POST, "/_compact", "").await?.accept().await
    }

    /// Whether the account may create and delete databases.
    pub async fn is_server_admin(&self) -> Result<bool, RemoteError> {
        let session = self.server_json("/_session").await?;
        Ok(session["userCtx"]["roles"].as_array().is_some_and(|roles| roles.contains(&"_admin".into())))
    }

    /// The kind of Fast Fetch page that ends promptly on this server: continuous ones do from CouchDB 3.4 on.
    pub async fn page_style(&self) -> PageStyle {
        // A proxy may hide the server's root.
        let welcome = self.server_json("/").await.unwrap_or_default();
        let numbers = welcome["version"].as_str().unwrap_or_default().split('.');
        let version: Vec<u32> = numbers.map_while(|number| number.parse().ok()).collect();
        if version[..] >= [3, 4][..] { PageStyle::Continuous } else { PageStyle::Normal }
    }

    async fn server_json(&self, path: &str) -> Result<Value, RemoteError> {
        let url = format!("{}{path}", self.0.server);
        self.send_to(Method::GET, &url, Bytes::new(), Duration::ZERO).await?.json(ANSWER_BYTES).await
    }
}
