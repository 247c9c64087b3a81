//! `livesync relay` with a certificate, and peers that have to trust it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use tempfile::TempDir;
use testkit::{Running, ran_in_loopback_only};

use crate::daemon::Daemon;
use crate::harness::*;

#[test]
fn peers_meet_on_a_relay_only_if_they_trust_its_certificate() {
    if ran_in_loopback_only() {
        return;
    }
    let folder = TempDir::with_prefix("e2e-").unwrap();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let [certificate, key] = ["cert.pem", "key.pem"].map(|name| folder.path().join(name));
    fs::write(&certificate, made.cert.pem()).unwrap();
    fs::write(&key, made.signing_key.serialize_pem()).unwrap();

    let mut command = Device::new(folder.path().join("relay"), String::new()).binary();
    command.args(["relay", "--json", "--listen", "127.0.0.1:0", "--tls-cert"]).arg(&certificate);
    let mut relay = Running::start(command.arg("--tls-key").arg(&key).stdout(Stdio::piped())).unwrap();
    let printed = BufReader::new(relay.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let printed: serde_json::Value = serde_json::from_str(&printed).unwrap();
    let url = printed["url"].as_str().unwrap();
    assert!(url.starts_with("wss://127.0.0.1:"), "{url}");

    let [a, b] = ["a", "b"]
        .map(|name| Device::new(folder.path().join(name), format!("sls+p2p://:secret@room?relays={url}")));
    let trusting = format!("--ca-file={}", certificate.display());
    a.write(&note(0), note_text(0));
    a.join("init", &["--set=device-name=a", "--accept-peer=b", &trusting]).succeeds();
    let _daemon = Daemon::in_step(&a);
    b.join("clone", &["--set=device-name=b", "--accept-peer=a"])
        .exits(FAILED)
        .says("invalid peer certificate");
    b.join("clone", &["--set=device-name=b", "--accept-peer=a", &trusting]).succeeds();
    assert_in_step(&a, &b);
}
