//! Who gets in.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use secrecy::ExposeSecret;
use serde_json::{Value, json};
use server::{Account, Options, Server, StartError, Tls};
use tempfile::tempdir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{Client, PASSWORD, Running, USER, basic, options};

#[tokio::test]
async fn nothing_is_served_without_the_account() {
    let dir = tempdir().unwrap();
    let Running { client, .. } = &Running::with_database(options(dir.path())).await;
    let strangers = [
        client.anonymous(),
        client.with("authorization", &basic(USER, "wrong")),
        client.with("authorization", &basic("other", PASSWORD)),
        client.with("authorization", "Bearer token"),
        client.anonymous().with("cookie", "AuthSession=99999999999-00"),
    ];
    for stranger in strangers {
        for path in ["/", "/_up", "/_session", "/_node/_local/_config", "/db", "/db/_changes", "/absent"] {
            assert_eq!(stranger.status(path).await, 401, "{path}");
        }
    }
    assert_eq!(client.get("/_session").await["userCtx"], json!({ "name": USER, "roles": ["_admin"] }));
    assert!(Options::new(dir.path()).listen.ip().is_loopback());
}

#[tokio::test]
async fn a_login_by_json_or_by_form_gives_a_session() {
    let dir = tempdir().unwrap();
    let server = Running::with_database(options(dir.path())).await;
    let client = server.client.anonymous();
    let form = client.with("content-type", "application/x-www-form-urlencoded");
    for (client, login) in
        [(&client, r#"{"name":"admin","password":"password"}"#), (&form, "name=admin&password=password")]
    {
        let answer = client.open("POST", "/_session", login).await.unwrap();
        let cookie = answer.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
        assert_eq!(client.with("cookie", &format!("other=1; {cookie}")).status("/db").await, 200);
    }
    assert_eq!(form.text("POST", "/_session", "name=admin&password=wrong").await.0, 401);
}

#[tokio::test]
async fn a_generated_password_is_shown_once_and_stored_only_as_a_hash() {
    let dir = tempdir().unwrap();
    let unset = Options { account: Account::default(), ..options(dir.path()) };
    let first = Server::bind(unset.clone()).await.unwrap();
    let password = first.generated_password().unwrap().expose_secret().to_owned();
    drop(first);
    assert!(!fs::read_to_string(dir.path().join("account.json")).unwrap().contains(&password));

    let second = Server::bind(unset).await.unwrap();
    assert!(second.generated_password().is_none());
    let owner = Client::new(&second.url(), "admin", &password);
    let second = Running::run(second);
    for _ in ["by the slow hash", "by the remembered login"] {
        assert_eq!((second.client.status("/").await, owner.status("/").await), (401, 200));
    }
    second.stop().await;

    let replaced = Running::start(options(dir.path())).await;
    let former = replaced.client.with("authorization", &basic("admin", &password));
    assert_eq!((replaced.client.status("/").await, former.status("/").await), (200, 401));
}

#[tokio::test]
async fn an_account_that_nobody_could_use_is_refused() {
    let dir = tempdir().unwrap();
    for account in [Account::new("", "p"), Account::new("a:b", "p"), Account::new("a", "")] {
        let started = Server::bind(Options { account, ..options(dir.path()) }).await;
        assert!(matches!(started, Err(StartError::Account(_))));
    }
}

#[tokio::test]
async fn guessing_locks_an_address_out_for_a_while_and_a_stale_password_does_not() {
    let dir = tempdir().unwrap();
    let Running { client, .. } = &Running::start(options(dir.path())).await;
    let with = |password: &str| client.with("authorization", &basic(USER, password));
    for _ in 0..20 {
        assert_eq!(with("stale").status("/").await, 401);
    }
    assert_eq!(client.status("/").await, 200);
    for guess in 1..10 {
        assert_eq!(with(&guess.to_string()).status("/").await, 401);
    }
    assert_eq!(client.status("/").await, 403);

    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(300)).await;
    tokio::time::resume();
    assert_eq!(Client::new(&client.base, USER, PASSWORD).status("/").await, 200);
}

#[tokio::test]
async fn only_obsidians_origins_may_call_from_a_browser() {
    let dir = tempdir().unwrap();
    let Running { client, .. } = &Running::start(options(dir.path())).await;
    for origin in ["app://obsidian.md", "capacitor://localhost", "http://localhost"] {
        let page = client.with("origin", origin);
        for (page, method, status) in
            [(page.anonymous(), "OPTIONS", 204), (page.anonymous(), "GET", 401), (page, "GET", 200)]
        {
            let answer = page.open(method, "/", "").await.unwrap();
            assert_eq!(answer.status(), status);
            assert_eq!(answer.headers()["access-control-allow-origin"], origin);
            assert_eq!(answer.headers()["access-control-allow-credentials"], "true");
        }
    }
    for origin in ["https://example.com", "http://localhost:8080", "null"] {
        let answer = client.with("origin", origin).open("PUT", "/db", "").await.unwrap();
        assert_eq!(
            (answer.status().as_u16(), answer.headers().get("access-control-allow-origin")),
            (403, None)
        );
    }
    assert_eq!(client.get("/_all_dbs").await, json!([]));
}

#[tokio::test]
async fn the_plug_ins_configuration_check_finds_nothing_to_fix() {
    let dir = tempdir().unwrap();
    let Running { client, .. } = &Running::start(options(dir.path())).await;
    let config = client.get("/_node/_local/_config").await;
    let number = |value: &Value| value.as_str().unwrap().parse::<u64>().unwrap();
    assert!(config["admins"][USER].is_string() && config["httpd"]["WWW-Authenticate"].is_string());
    for flag in ["/chttpd/require_valid_user", "/chttpd/enable_cors", "/cors/credentials"] {
        assert_eq!(config.pointer(flag).unwrap(), "true");
    }
    assert!(number(&config["chttpd"]["max_http_request_size"]) >= 4_294_967_296);
    assert!(number(&config["couchdb"]["max_document_size"]) >= 50_000_000);
    assert_eq!(config["cors"]["origins"], "app://obsidian.md,capacitor://localhost,http://localhost");

    let banner = format!("CouchDB/{} (livesync)", client.get("/").await["version"].as_str().unwrap());
    assert_eq!(client.open("GET", "/", "").await.unwrap().headers()["server"], banner);
}

#[tokio::test]
#[allow(deprecated, reason = "the server uses ring too")]
async fn certificate_files_turn_on_tls() {
    let (dir, files) = (tempdir().unwrap(), tempdir().unwrap());
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let tls = Tls { certificate: files.path().join("cert.pem"), key: files.path().join("key.pem") };
    let options = Options { tls: Some(tls.clone()), ..options(dir.path()) };
    fs::write(&tls.certificate, format!("\u{feff}{}", made.cert.pem().replace('\n', "\r\n"))).unwrap();

    fs::write(&tls.key, rcgen::KeyPair::generate().unwrap().serialize_pem()).unwrap();
    let refusal = Server::bind(options.clone()).await.err().unwrap().to_string();
    assert!(refusal.ends_with("key.pem for TLS: it is not the certificate's key"), "{refusal}");

    fs::write(&tls.key, made.signing_key.serialize_pem()).unwrap();
    let server = Running::start(options).await;
    let mut roots = rustls::RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    let config =
        rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config.with_no_client_auth()));
    let socket = tokio::net::TcpStream::connect(server.address).await.unwrap();
    let mut stream = connector.connect("localhost".try_into().unwrap(), socket).await.unwrap();
    let request = format!("GET / HTTP/1.0\r\nAuthorization: {}\r\n\r\n", basic(USER, PASSWORD));
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    assert!(answer.contains("Welcome") && server.client.base.starts_with("https://"));
}
