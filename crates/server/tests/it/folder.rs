//! The server's data on disk.

use std::fs;
use std::path::Path;

use serde_json::Value;
use server::{Account, Options, Server, StartError};
use tempfile::tempdir;

use crate::support::{Running, options};

#[tokio::test]
async fn data_with_a_store_of_format_1_opens_whole() {
    opens_whole("server-data-1").await;
}

#[tokio::test]
async fn data_with_a_store_of_format_2_opens_whole() {
    opens_whole("server-data-2").await;
}

/// A fixture is never made again: a later format must migrate it.
async fn opens_whole(fixture: &str) {
    let (fixture, dir) = (
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(fixture),
        tempdir().unwrap(),
    );
    copy(&fixture.join("data"), dir.path());
    let server = Running::start(Options { account: Account::default(), ..options(dir.path()) }).await;

    let answers: Value = serde_json::from_slice(&fs::read(fixture.join("answers.json")).unwrap()).unwrap();
    assert!(answers.as_object().unwrap().len() > 10);
    for (path, answer) in answers.as_object().unwrap() {
        let mut found = server.client.get(path).await;
        // The size on disk depends on the format.
        if let Some(size) = found.pointer_mut("/sizes/file") {
            size.clone_from(&answer["sizes"]["file"]);
        }
        assert_eq!(&found, answer, "{path}");
    }
    assert_eq!(server.client.text("PUT", "/vault/new.md", "{}").await.0, 201);
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

#[tokio::test]
async fn a_newer_format_and_a_vault_are_refused_untouched() {
    for (name, message) in
        [("format", "has format 2, which only a later release reads"), ("note.md", "is not empty")]
    {
        let dir = tempdir().unwrap();
        fs::write(dir.path().join(name), "2\n").unwrap();
        let refusal = Server::bind(options(dir.path())).await.err().unwrap().to_string();
        assert!(refusal.contains(message), "{refusal}");
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }
}

#[tokio::test]
async fn a_folder_or_port_in_use_is_refused_before_a_password_is_made() {
    let (dir, other) = (tempdir().unwrap(), tempdir().unwrap());
    let server = Running::start(options(dir.path())).await;
    assert!(matches!(Server::bind(options(dir.path())).await, Err(StartError::InUse)));

    let same_port = Server::bind(Options { listen: server.address, ..Options::new(other.path()) }).await;
    assert!(matches!(same_port, Err(StartError::Listen { .. })));
    assert_eq!(fs::read_dir(other.path()).unwrap().count(), 0);
}
