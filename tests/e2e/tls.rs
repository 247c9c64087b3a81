//! The client against `livesync serve` with certificate files.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use serde_json::Value;
use tempfile::TempDir;
use testkit::Running;

use crate::harness::*;

/// A server whose certificate a private authority has signed.
struct Site {
    _server: Running,
    url: String,
    folder: TempDir,
}

impl Site {
    fn new(name: &str, alter: impl FnOnce(&mut CertificateParams)) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "A private authority");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let (mut params, key) =
            (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        alter(&mut params);

        let folder = tempfile::tempdir().unwrap();
        let host = Device::new(folder.path().to_owned(), String::new());
        host.write("ca.pem", authority.pem());
        host.write("cert.pem", params.signed_by(&key, &authority).unwrap().pem());
        host.write("key.pem", key.serialize_pem());
        let mut serve = with_account(host).binary();
        serve.args(["serve", "data", "--json", "--listen", "127.0.0.1:0"]).current_dir(&folder);
        serve.args(["--tls-cert", "cert.pem", "--tls-key", "key.pem"]).stdout(Stdio::piped());
        let (mut server, mut line) = (Running::start(&mut serve).unwrap(), String::new());
        BufReader::new(server.0.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let started: Value = serde_json::from_str(&line).unwrap();
        Self { _server: server, url: format!("{}/notes", started["url"].as_str().unwrap()), folder }
    }

    fn file(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }

    /// A device that has `roots` in place of the system's certificates.
    fn device(&self, name: &str, roots: &str) -> Device {
        let device = Device::new(self.file(name).into(), self.url.clone());
        with_account(device).with("SSL_CERT_FILE", self.file(roots)).with("SSL_CERT_DIR", "")
    }
}

fn with_account(device: Device) -> Device {
    device.with("LIVESYNC_USER", "admin").with("LIVESYNC_PASSWORD", "password")
}

#[test]
fn devices_sync_when_the_environment_or_a_file_saved_on_windows_names_the_authority() {
    let site = Site::new("127.0.0.1", |_| {});
    let (a, b) = (site.device("a", "ca.pem"), site.device("b", "absent.pem"));
    a.write_noise("Scan.pdf", 500_000, 1);
    a.join("init", &[]).succeeds();

    b.join("clone", &[]).exits(FAILED).says("no certificate authority").says("absent.pem");
    let pem = fs::read_to_string(site.file("ca.pem")).unwrap();
    fs::write(site.file("saved.pem"), format!("\u{feff}{}", pem.lines().collect::<Vec<_>>().join("\r\n")))
        .unwrap();
    b.join("clone", &["--ca-file", &site.file("saved.pem")]).succeeds();
    b.write("Reply.md", "reply\n");
    sync_in_turn([&b, &a]);
    assert_in_step(&a, &b);
}

#[test]
fn each_flaw_of_a_certificate_is_refused_and_named() {
    let refused = |site: Site, roots| site.device("a", roots).join("init", &[]).exits(FAILED);
    let altered = |alter: fn(&mut CertificateParams)| refused(Site::new("127.0.0.1", alter), "ca.pem");
    refused(Site::new("127.0.0.1", |_| {}), "cert.pem").says("not signed by an authority").says("--ca-file");
    refused(Site::new("couch.example.com", |_| {}), "ca.pem").says("is not for 127.0.0.1");
    altered(|params| params.not_after = date_time_ymd(2020, 2, 3)).says("expired at 2020-02-03");
    altered(|params| params.not_before = date_time_ymd(3000, 2, 3)).says("not valid before 3000-02-03");
    altered(|params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained)).says("CA:FALSE");
}

#[test]
fn the_wrong_scheme_is_named() {
    let (site, world) = (Site::new("127.0.0.1", |_| {}), World::new());
    let device = site.device("a", "ca.pem");
    device.clone().via(site.url.replace("https:", "http:")).join("init", &[]).exits(FAILED).says("https");
    device.via(world.url().replace("http:", "https:")).join("init", &[]).exits(FAILED).says("not speak TLS");
}
