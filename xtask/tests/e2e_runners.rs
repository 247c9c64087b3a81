//! How `cargo xtask e2e` drives `docker` and `cargo`, shown with scripts that stand in for both.
#![cfg(test)]
#![cfg(unix)]

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use tempfile::TempDir;

/// A machine whose only programs are the given scripts. Each logs how it was called.
struct Machine(TempDir);

impl Machine {
    fn with(programs: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, script) in programs {
            let path = folder.path().join(name);
            fs::write(&path, format!("#!/bin/sh\necho \"{name} $*\" >> \"$HOME/calls\"\n{script}\n"))
                .unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        Self(folder)
    }

    fn e2e(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_xtask"));
        command.arg("e2e").env_clear().env("PATH", self.0.path()).env("HOME", self.0.path());
        command.stderr(Stdio::piped());
        command
    }

    fn calls(&self) -> String {
        fs::read_to_string(self.0.path().join("calls")).unwrap_or_default()
    }

    /// Answers every request on the port that `docker run` publishes, and returns that address.
    fn play_container(&self) -> String {
        testkit::wait_until("docker has run", || self.calls().contains(":5984")).unwrap();
        let address = self.calls().split(' ').find_map(|word| word.strip_suffix(":5984")).unwrap().to_owned();
        let listener = TcpListener::bind(&address).unwrap();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                stream
                    .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\nconnection: close\r\n\r\n{}")
                    .unwrap();
            }
        });
        address
    }
}

const ENGINE: (&str, &str) = ("docker", "if [ \"$1\" = run ]; then echo c0ffee; fi");
const NO_ENGINE: (&str, &str) = ("docker", "exit 1");

/// One test, because a script that one thread is writing cannot be run by a process that another has forked.
#[test]
fn each_way_to_a_server_is_taken_and_cleaned_up() {
    the_tests_get_a_container_that_is_then_removed();
    failing_tests_still_remove_the_container();
    without_an_engine_micromamba_is_asked();
    with_neither_it_fails_and_says_what_to_install();
}

fn the_tests_get_a_container_that_is_then_removed() {
    let machine = Machine::with(&[
        ENGINE,
        ("cargo", "echo \"$LIVESYNC_E2E_URL $LIVESYNC_E2E_KILLS\" >> \"$HOME/calls\""),
    ]);
    let mut xtask = machine.e2e().args(["--version", "3.4.2", "--kills", "7", "golden"]).spawn().unwrap();
    let address = machine.play_container();
    assert!(xtask.wait().unwrap().success());
    assert!(address.starts_with("127.0.0.1:"));
    let expected = format!(
        "docker info
docker run --detach --publish {address}:5984 --env COUCHDB_USER=admin --env COUCHDB_PASSWORD=password couchdb:3.4.2
cargo test --workspace --features livesync-cli/real-couchdb --test e2e -- --skip cluster:: --skip bucket:: --skip peers:: golden
http://admin:password@{address} 7
cargo test --workspace --features server/differential --test differential -- --skip cluster:: --skip bucket:: --skip peers:: golden
http://admin:password@{address} 7
docker rm --force --volumes c0ffee
"
    );
    assert_eq!(machine.calls(), expected);
}

fn failing_tests_still_remove_the_container() {
    let machine = Machine::with(&[ENGINE, ("cargo", "exit 101")]);
    let mut xtask = machine.e2e().spawn().unwrap();
    machine.play_container();
    assert!(!xtask.wait().unwrap().success());
    assert!(machine.calls().contains("couchdb:3.5\n"));
    assert!(machine.calls().ends_with("docker rm --force --volumes c0ffee\n"));
}

fn without_an_engine_micromamba_is_asked() {
    let machine = Machine::with(&[NO_ENGINE, ("micromamba", "[ \"$1\" = --version ]")]);
    let output = machine.e2e().args(["--version", "3.9"]).output().unwrap();
    assert!(!output.status.success());
    assert!(machine.calls().ends_with(".cache/livesync/couchdb-3.9 couchdb=3.9\n"));
    assert!(String::from_utf8_lossy(&output.stderr).contains("could not install CouchDB 3.9"));
}

fn with_neither_it_fails_and_says_what_to_install() {
    let output = Machine::with(&[NO_ENGINE]).e2e().output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("start a Docker engine, install micromamba"));
}
