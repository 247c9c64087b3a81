//! What is refused for its size, number or slowness.

use std::time::Duration;

use serde_json::json;
use server::{Limits, Options};
use tempfile::tempdir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::documents::gzip;
use crate::support::{PASSWORD, Running, USER, basic, chunk, options};

/// Sends text, and reads until the server closes the connection.
async fn exchange(server: &Running, request: &str) -> String {
    let mut stream = TcpStream::connect(server.address).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

fn head(framing: &str) -> String {
    let login = basic(USER, PASSWORD);
    format!(
        "POST /db/_bulk_docs HTTP/1.1\r\nHost: localhost\r\nAuthorization: {login}\r\nConnection: close\r\n\
         Content-Type: application/json\r\n{framing}\r\n\r\n"
    )
}

#[tokio::test]
async fn an_oversized_request_is_refused_however_it_is_sent() {
    let dir = tempdir().unwrap();
    let limits = Limits { request_bytes: 1_000, ..Limits::default() };
    let server = Running::with_database(Options { limits, ..options(dir.path()) }).await;
    let body = json!({ "docs": [chunk("a", 1_000)] }).to_string();

    assert_eq!(server.client.text("POST", "/db/_bulk_docs", body.clone()).await.0, 413);
    assert_eq!(
        server.client.with("content-encoding", "gzip").text("POST", "/db/_bulk_docs", gzip(&body)).await.0,
        413
    );
    let chunked = format!("{}{:x}\r\n{body}\r\n0\r\n\r\n", head("Transfer-Encoding: chunked"), body.len());
    assert!(exchange(&server, &chunked).await.starts_with("HTTP/1.1 413"));
    assert_eq!(server.client.get("/db").await["doc_count"], 0);
}

#[tokio::test]
async fn an_oversized_document_fails_its_whole_request() {
    let dir = tempdir().unwrap();
    let limits = Limits { document_bytes: 1_000, ..Limits::default() };
    let Running { client, .. } = &Running::with_database(Options { limits, ..options(dir.path()) }).await;
    for bytes in [1_000, 9 << 20] {
        let body = json!({ "docs": [chunk("small", 10), chunk("oversized", bytes)], "new_edits": false });
        let (status, answer) = client.call("POST", "/db/_bulk_docs", body).await;
        assert_eq!((status, &answer["error"]), (413, &json!("document_too_large")));
    }
    assert_eq!(client.get("/db").await["doc_count"], 0);
}

#[tokio::test]
async fn a_connection_beyond_the_limit_is_told_so() {
    let dir = tempdir().unwrap();
    let limits = Limits { connections: 1, ..Limits::default() };
    let server = Running::start(Options { limits, ..options(dir.path()) }).await;
    let first = TcpStream::connect(server.address).await.unwrap();
    assert_eq!(server.client.status("/").await, 503);
    drop(first);
    while server.client.status("/").await == 503 {}
    assert_eq!(server.client.status("/").await, 200);
}

#[tokio::test]
async fn a_client_that_falls_silent_is_dropped() {
    let dir = tempdir().unwrap();
    Running::with_database(options(dir.path())).await.stop().await;
    let limits = Limits { idle: Duration::from_millis(300), ..Limits::default() };
    let server = Running::start(Options { limits, ..options(dir.path()) }).await;
    assert_eq!(exchange(&server, "").await, "");
    assert!(exchange(&server, &head("Content-Length: 10")).await.starts_with("HTTP/1.1 408"));
    // A feed that waits is not idle.
    assert_eq!(server.client.get("/db/_changes?feed=longpoll&timeout=500").await["results"], json!([]));
}
