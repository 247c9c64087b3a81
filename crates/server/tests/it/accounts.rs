//! The accounts besides the admin's.

use std::path::Path;

use http_body_util::BodyExt;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use server::{AccountError, Accounts};
use tempfile::tempdir;

use crate::support::{Client, Running, USER, basic, options};

/// A client with a new account, and its password.
fn add(dir: &Path, server: &Running, name: &str, databases: &[&str]) -> (Client, String) {
    let databases = databases.iter().map(|name| name.to_string()).collect();
    let password = Accounts::open(dir).unwrap().add(name, databases).unwrap().expose_secret().to_owned();
    (server.client.with("authorization", &basic(name, &password)), password)
}

async fn log_in(server: &Running, name: &str, password: &str) -> Client {
    let (client, login) = (server.client.anonymous(), json!({ "name": name, "password": password }));
    let answer = client.open("POST", "/_session", login.to_string()).await.unwrap();
    client.with("cookie", answer.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap())
}

#[tokio::test]
async fn an_account_reaches_only_the_documents_of_its_databases() {
    let dir = tempdir().unwrap();
    let server = Running::with_database(options(dir.path())).await;
    server.client.call("PUT", "/other", Value::Null).await;
    let (by_password, password) = add(dir.path(), &server, "my-phone", &["db", "new"]);
    for client in [&by_password, &log_in(&server, "my-phone", &password).await] {
        for (method, path, status) in [
            ("GET", "/", 200),
            ("GET", "/db", 200),
            ("GET", "/db/_changes", 200),
            ("POST", "/db", 201),
            ("GET", "/new", 404),
            ("GET", "/other", 403),
            ("GET", "/absent", 403),
            ("PUT", "/other/a", 403),
            ("GET", "/other/_changes", 403),
            ("PUT", "/db", 401),
            ("PUT", "/absent", 401),
            ("DELETE", "/db", 401),
            ("POST", "/db/_compact", 401),
            ("PUT", "/db/_security", 401),
            ("GET", "/_all_dbs", 401),
            ("GET", "/_node/_local/_config", 401),
        ] {
            let body = if method == "GET" { "" } else { "{}" };
            assert_eq!(client.text(method, path, body).await.0, status, "{method} {path}");
        }
        assert_eq!(client.get("/_session").await["userCtx"], json!({ "name": "my-phone", "roles": [] }));
    }
    assert_eq!(by_password.call("PUT", "/new", Value::Null).await.0, 201);
    assert_eq!(server.client.get("/_all_dbs").await, json!(["db", "new", "other"]));
    for (name, password) in [("my-phone", "wrong"), ("My-Phone", &password), (USER, &password)] {
        assert_eq!(server.client.with("authorization", &basic(name, password)).status("/db").await, 401);
    }
}

#[tokio::test]
async fn removing_an_account_ends_its_feed_and_its_sessions_and_no_others() {
    let dir = tempdir().unwrap();
    let server = Running::with_database(options(dir.path())).await;
    let (phone, password) = add(dir.path(), &server, "phone", &["db"]);
    let (laptop, _) = add(dir.path(), &server, "laptop", &["db"]);
    let session = log_in(&server, "phone", &password).await;
    let feed = async |client: &Client| {
        client.open("GET", "/db/_changes?feed=continuous&heartbeat=60000", "").await.unwrap().into_body()
    };
    let (mut ended, mut open) = (feed(&phone).await, feed(&laptop).await);

    Accounts::open(dir.path()).unwrap().remove("phone").unwrap();
    assert_eq!((phone.status("/db").await, session.status("/db").await), (401, 401));
    let (new_phone, _) = add(dir.path(), &server, "phone", &["db"]);
    assert_eq!((session.status("/db").await, new_phone.status("/db").await), (401, 200));
    let end = tokio::time::timeout(std::time::Duration::from_secs(30), ended.frame()).await;
    assert!(matches!(end, Ok(Some(Err(_)))));

    server.client.call("PUT", "/db/later", json!({})).await;
    let row = open.frame().await.unwrap().unwrap().into_data().unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&row).unwrap()["id"], "later");
}

#[tokio::test]
async fn names_are_checked_and_no_password_is_stored() {
    let dir = tempdir().unwrap();
    assert!(matches!(Accounts::open(dir.path()), Err(AccountError::NoServer(_))));
    let server = Running::start(options(dir.path())).await;
    let (_, password) = add(dir.path(), &server, "Ann", &["db"]);
    let accounts = Accounts::open(dir.path()).unwrap();
    let add = |name, database: &str| accounts.add(name, [database.to_owned()].into()).unwrap_err();
    for name in ["ann", USER] {
        assert!(matches!(add(name, "db"), AccountError::Taken(_)));
    }
    for name in ["", "../x", "a:b", "a b"] {
        assert!(matches!(add(name, "db"), AccountError::BadName));
        assert!(matches!(accounts.remove(name), Err(AccountError::Unknown(_))));
    }
    assert!(matches!(add("bob", "Notes"), AccountError::BadDatabase(_)));
    assert_eq!(Vec::from_iter(accounts.list().unwrap().into_iter().map(|member| member.name)), ["Ann"]);
    assert!(!std::fs::read_to_string(dir.path().join("account-ann.json")).unwrap().contains(&password));
}
