use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use datastructure::limits;
use futures_util::{StreamExt, stream};
use streaming_fetch::ports::*;
use streaming_fetch::*;

use crate::script::*;

fn answering(status: u16, text: &'static str) -> Script {
    let mut script = Script::default();
    let response = Response { status, retry_after: Some(Duration::from_secs(9)), body: body(text) };
    script.ports.expect_changes().once().return_once(|_| Ok(response));
    script
}

#[tokio::test]
async fn authentication_and_malformed_responses_are_terminal() {
    for status in [401, 403] {
        assert_eq!(answering(status, "").fails(Stage::Authentication, false).await.status, Some(status));
    }
    for status in [302, 400, 404, 501] {
        answering(status, "").fails(Stage::Protocol, false).await;
    }
    let malformed = [
        r#"{"ok":true}"#,
        r#"{"last_seq":"1"}"#,
        r#"{"results":[]}"#,
        r#"{"results":[1],"last_seq":"1"}"#,
        r#"{"results":[{},],"last_seq":"1"}"#,
        r#"{"results":[{}{}],"last_seq":"1"}"#,
        r#"{"res\u0075lts":[{}],"last_seq":"1"}"#,
    ];
    for text in malformed {
        answering(200, text).fails(Stage::Protocol, false).await;
    }
}

#[tokio::test]
async fn html_page_points_at_a_proxy() {
    const LOGIN: &str = "\n<!doctype html><title>Sign in</title>";
    for script in [answering(200, LOGIN), Script::with_page(1, body(LOGIN))] {
        assert!(script.fails(Stage::Protocol, false).await.to_string().contains("proxy"));
    }
}

#[tokio::test]
async fn recognised_transient_transport_failures_are_retryable() {
    for status in [408, 429, 500, 502, 503, 504, 524] {
        let failure = answering(status, "busy").fails(Stage::Transport, true).await;
        assert_eq!((failure.status, failure.retry_after), (Some(status), Some(Duration::from_secs(9))));
    }
    answering(200, r#"{"results":[{"id":"#).fails(Stage::Transport, true).await;
    let reset = Box::pin(body(r#"{"seq":"#).chain(stream::iter([Err("connection reset".into())])));
    Script::with_page(1, reset).fails(Stage::Transport, true).await;
}

#[tokio::test]
async fn diagnostics_never_hold_the_raw_row() {
    for line in [r#"{"id":"a","changes":"private"}"#, r#"{"private"#, "private"] {
        let failure = Script::with_page(1, body(format!("{line}\n"))).fails(Stage::Protocol, false).await;
        assert!(!format!("{failure} {failure:?}").contains("private"));
    }
}

#[tokio::test]
async fn request_is_cancelled_on_every_exit() {
    let connection = Arc::new(());
    let left_open = |text: String| -> ByteStream {
        let connection = connection.clone();
        Box::pin(body(text).chain(stream::pending()).inspect(move |_| _ = &connection))
    };
    let completing = Script::with_page(1, left_open(continuous(&[row("a")], "end")));
    let mut failing = Script::with_page(2, left_open(row("a") + "\n"));
    failing.options.batch_docs = 1;
    assert_eq!(Arc::strong_count(&connection), 3);
    completing.stores(&["a"], "at-a").ends_at("end").succeeds(1, "end").await;
    failing.decodes().writes_with(&["a"], Err("disk full".into())).fails(Stage::Storage, false).await;
    assert_eq!(Arc::strong_count(&connection), 1);
}

#[tokio::test]
async fn endless_row_is_refused_at_the_limit() {
    let mebibyte = Bytes::from(vec![b'x'; 1 << 20]);
    let filler = stream::repeat(mebibyte).take(limits::DOCUMENT_BYTES >> 20).map(Ok);
    let script = Script::with_page(1, Box::pin(body(r#"{"id":""#).chain(filler)));
    assert!(script.fails(Stage::Protocol, false).await.to_string().contains("64 MiB"));
}
