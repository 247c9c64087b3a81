//! When a feed waits, and when it ends.

use http_body_util::BodyExt;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::{Running, chunk, ids, options, rest};

#[tokio::test]
async fn a_longpoll_waits_for_a_row_that_its_selector_accepts() {
    let dir = tempdir().unwrap();
    let Running { client, .. } = &Running::with_database(options(dir.path())).await;
    let selector = r#"{"selector":{"_id":{"$not":{"$regex":"^h:"}}}}"#;
    let feed =
        client.open("POST", "/db/_changes?feed=longpoll&since=now&filter=_selector", selector).await.unwrap();
    client.replicate([chunk("h:1", 0)]).await;
    client.replicate([chunk("note", 0)]).await;
    let page: Value = serde_json::from_str(&rest(feed).await).unwrap();
    assert_eq!(ids(&page["results"]), ["note"]);
    assert_eq!(page["last_seq"], client.get("/db").await["update_seq"]);
}

#[tokio::test]
async fn a_continuous_feed_beats_until_its_limit_is_met() {
    let dir = tempdir().unwrap();
    let Running { client, .. } = &Running::with_database(options(dir.path())).await;
    let mut feed =
        client.open("GET", "/db/_changes?feed=continuous&limit=2&heartbeat=10&timeout=1", "").await.unwrap();
    for _ in 0..3 {
        assert_eq!(feed.frame().await.unwrap().unwrap().into_data().unwrap(), "\n");
    }
    client.replicate(["a", "b", "c"].map(|id| chunk(id, 0))).await;

    let text = rest(feed).await;
    let lines: Vec<Value> = text.trim().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(ids(&lines[..2].into()), ["a", "b"]);
    assert_eq!(lines[2..], [json!({ "last_seq": lines[1]["seq"], "pending": 1 })]);
}

#[tokio::test]
async fn a_waiting_feed_ends_properly_on_timeout_deletion_and_shutdown() {
    let dir = tempdir().unwrap();
    let server = Running::with_database(options(dir.path())).await;
    let client = server.client.clone();
    let open = async |query| client.open("GET", &format!("/db/_changes?{query}"), "").await.unwrap();
    let has_ended =
        async |feed| serde_json::from_str::<Value>(&rest(feed).await).unwrap()["last_seq"].is_string();
    assert!(has_ended(open("feed=longpoll&timeout=10").await).await);

    let mut feed = open("feed=continuous&heartbeat=10").await;
    feed.frame().await;
    client.text("DELETE", "/db", "").await;
    assert!(has_ended(feed).await);

    client.text("PUT", "/db", "").await;
    let feed = open("feed=longpoll&heartbeat=true").await;
    server.stop().await;
    assert!(has_ended(feed).await);
}

#[tokio::test]
async fn a_token_from_another_database_or_from_the_future_rewinds() {
    let dir = tempdir().unwrap();
    let Running { client, .. } = &Running::with_database(options(dir.path())).await;
    let token = async || client.get("/db").await["update_seq"].as_str().unwrap().to_owned();
    client.replicate([chunk("old", 0)]).await;
    let foreign = token().await;
    client.text("DELETE", "/db", "").await;
    client.text("PUT", "/db", "").await;
    client.replicate([chunk("a", 0), chunk("b", 0)]).await;
    let own = token().await;

    let future = format!("3-{}", own.strip_prefix("2-").unwrap());
    for (since, expected) in [(own, &[][..]), (foreign, &["a", "b"]), (future, &["a", "b"])] {
        assert_eq!(ids(&client.get(&format!("/db/_changes?since={since}")).await["results"]), expected);
    }
}

#[tokio::test]
async fn a_document_that_changes_during_a_long_feed_is_still_listed() {
    let dir = tempdir().unwrap();
    let Running { client, .. } = &Running::with_database(options(dir.path())).await;
    // More than the sockets can buffer, so the feed stalls before its end.
    for batch in 0..4 {
        client.replicate((0..40).map(|n| chunk(&format!("chunk-{batch}-{n}"), 100_000))).await;
    }
    client.replicate([chunk("last", 0)]).await;
    let feed = client.open("GET", "/db/_changes?include_docs=true", "").await.unwrap();
    client.call("PUT", "/db/last", json!({ "_rev": "1-a" })).await;
    let page: Value = serde_json::from_str(&rest(feed).await).unwrap();
    assert_eq!(ids(&page["results"]).last(), Some(&"last"));
}
