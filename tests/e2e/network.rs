//! Proxies, broken connections and TLS.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use serde_json::json;
use testkit::proxy::{Compressed, Proxy, Verdict};

use crate::harness::*;

fn refuse_above(world: &World, bytes: usize) {
    world.proxy.set_rule(move |request| match request.body().len() > bytes {
        true => Verdict::answer(413, &[], "<html>Request Entity Too Large</html>"),
        false => Verdict::Forward,
    });
}

#[test]
fn batches_shrink_to_what_a_proxy_accepts() {
    let world = World::new();
    refuse_above(&world, 1 << 20);
    let a = world.device("a");
    a.write_noise("Scan.pdf", 5_000_000, 1);
    a.join("init", &[]).succeeds();
    assert_in_step(&a, &world.member("b"));
}

#[test]
fn only_a_file_whose_chunk_cannot_fit_is_reported_and_no_metadata_names_it() {
    let world = World::new();
    let (a, b) = world.pair();
    refuse_above(&world, 20_000);
    a.write_noise("Scan.pdf", 1_000_000, 1);
    (0..NOTES).for_each(|number| a.replace(&note(number), "second", "edited"));
    a.run(&["sync", "--json"]).reports(&[("Scan.pdf", "rejected")]);
    b.sync();
    assert_eq!(testkit::vault::differences(&a.root, &b.root), ["Scan.pdf"]);
    world.proxy.heal();
    sync_in_turn([&a, &b]);
    assert_in_step(&a, &b);
}

#[test]
fn passing_trouble_is_ridden_out() {
    let world = World::new();
    // Four requests in a row fail, from the given one on.
    let trouble_from = |first: usize| {
        let requests = AtomicUsize::new(0);
        world.proxy.set_rule(move |_| match requests.fetch_add(1, Ordering::SeqCst).checked_sub(first) {
            Some(0) => Verdict::answer(429, &[("retry-after", "1")], ""),
            Some(1) => Verdict::answer(503, &[], "upstream unavailable"),
            Some(2) => Verdict::answer(524, &[], "<html>A timeout occurred</html>"),
            Some(3) => Verdict::HangUp,
            _ => Verdict::Forward,
        });
    };
    trouble_from(1);
    let a = world.founder(&[]);
    trouble_from(12);
    let b = world.member("b");
    a.replace(&note(1), "second", "edited");
    for (device, first) in [(&a, 6), (&b, 0)] {
        trouble_from(first);
        device.sync();
    }
    assert_in_step(&a, &b);
}

#[test]
fn lasting_trouble_ends_in_a_message_that_points_at_the_proxy() {
    let world = World::new();
    let a = world.founder(&[]);
    for (status, page) in
        [(524, "<html>A timeout occurred</html>"), (200, "<!doctype html><form>Sign in</form>")]
    {
        world.proxy.set_rule(move |_| Verdict::answer(status, &[("content-type", "text/html")], page));
        let before = world.proxy.requests();
        a.run(&["sync"]).exits(FAILED).says("proxy");
        assert!(world.proxy.requests() - before < 50);
    }
    world.proxy.heal();
    a.assert_settled();
}

/// Gives the first large answer of each kind that verdict, and counts how often it did.
fn break_large_answers(
    world: &World,
    kinds: &'static [&str],
    verdict: fn(usize) -> Verdict,
) -> Arc<AtomicUsize> {
    let broken = Arc::new(AtomicUsize::new(0));
    let count = broken.clone();
    world.proxy.set_rule(move |request| {
        let uri = request.uri().to_string();
        let is_large =
            request.body().len() > 1_000 || uri.contains("include_docs=true") && uri.contains("since=0");
        let next = kinds.get(count.load(Ordering::SeqCst));
        if is_large && next.is_some_and(|kind| uri.contains(kind)) {
            count.fetch_add(1, Ordering::SeqCst);
            return verdict(5_001);
        }
        Verdict::Forward
    });
    broken
}

#[test]
fn a_connection_cut_in_mid_row_is_resumed() {
    let world = World::new();
    let a = world.founder(&[]);
    for (chunks, kinds) in [("all", &["_changes"]), ("on-demand", &["_bulk_get"])] {
        let (broken, device) = (break_large_answers(&world, kinds, Verdict::CutAfter), world.device(chunks));
        device.join("clone", &["--chunks", chunks]).succeeds();
        assert_eq!(broken.load(Ordering::SeqCst), 1);
        assert_in_step(&a, &device);
    }
}

#[test]
fn a_connection_that_falls_silent_meets_a_deadline_and_is_resumed() {
    let world = World::new();
    let (a, b) = world.pair();
    (0..NOTES).for_each(|number| a.replace(&note(number), "second", "edited"));
    a.sync();
    b.run(&["config", "timeout", "3"]).succeeds();
    let broken = break_large_answers(&world, &["_bulk_get"], Verdict::StallAfter);
    b.sync();
    assert_eq!(broken.load(Ordering::SeqCst), 1);
    assert_in_step(&a, &b);
}

#[test]
fn an_upload_whose_answer_is_lost_makes_no_conflict() {
    let world = World::new();
    let (a, b) = world.pair();
    a.replace(&note(1), "second", "edited");
    let writes = AtomicUsize::new(0);
    world.proxy.set_rule(move |request| {
        match is_write(request) && writes.fetch_add(1, Ordering::SeqCst).is_multiple_of(2) {
            true => Verdict::CutAfter(0),
            false => Verdict::Forward,
        }
    });
    sync_in_turn([&a, &b]);
    assert_in_step(&a, &b);
}

#[test]
fn a_base_path_and_custom_headers_go_with_every_request() {
    let world = World::new();
    world.proxy.set_rule(|request| {
        let path = request.uri().to_string();
        match (path.strip_prefix("/couch/db"), request.headers().get("x-access-token")) {
            (Some(path), Some(token)) if token == "sesame" => {
                *request.uri_mut() = path.parse().unwrap();
                Verdict::Forward
            }
            _ => Verdict::answer(403, &[], "<html>Forbidden</html>"),
        }
    });
    let base = format!("http://{}/couch/db/", world.proxy.address());
    let remote =
        world.settings(json!({ "couchDB_URI": base, "couchDB_CustomHeaders": "X-Access-Token: sesame\r\n" }));
    assert_usable(&world, |device| device.via(&remote));
}

#[test]
fn a_private_authority_is_trusted_only_when_named_also_through_a_proxy() {
    let world = World::new();
    let rcgen::CertifiedKey { cert, signing_key } =
        rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(signing_key.serialize_der());
    #[expect(deprecated, reason = "the product uses ring too")]
    let builder =
        rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![cert.der().clone()], key.into());
    let secure = Proxy::start_tls(world.couch.address(), config.unwrap()).unwrap();
    let remote = world.url().replace("http:", "https:").replace(world.proxy.address(), secure.address());
    let authority = world.path("ca.pem");
    std::fs::write(&authority, cert.pem()).unwrap();

    world.device("wary").via(&remote).join("init", &[]).exits(FAILED).says("certificate");
    assert_eq!(secure.requests(), 0);

    let tunnel = Proxy::start(secure.address()).unwrap();
    let proxied =
        |name| world.device(name).via(&remote).with("HTTPS_PROXY", format!("http://{}", tunnel.address()));
    let (a, b) = (world.device("a").via(&remote), proxied("b"));
    a.write("Note.md", "over TLS\n");
    for (device, verb) in [(&a, "init"), (&b, "clone")] {
        device.join(verb, &["--ca-file", authority.to_str().unwrap()]).succeeds();
        device.sync();
    }
    assert!(tunnel.requests() > 0 && b.has("Note.md"));
    proxied("wary").join("clone", &[]).exits(FAILED).says("certificate");
}

#[test]
fn plain_http_follows_the_proxy_variables() {
    let world = World::new();
    let remote = format!("{}/{}", world.couch.url(), world.database);
    assert_usable(&world, |device| {
        device.via(&remote).with("HTTP_PROXY", format!("http://{}", world.proxy.address()))
    });
    assert!(world.proxy.requests() > 0);
}

#[test]
fn a_cookie_takes_the_place_of_the_password_and_is_renewed_when_refused() {
    let world = World::new();
    let (a, b) = world.pair();
    b.run(&["config", "auth", "cookie"]).succeeds();
    b.replace(&note(1), "second", "edited");
    let has_expired = AtomicBool::new(false);
    world.proxy.set_rule(move |request| {
        let expires_now = is_write(request) && !has_expired.swap(true, Ordering::SeqCst);
        request.headers_mut().remove(if expires_now { "cookie" } else { "authorization" });
        Verdict::Forward
    });
    b.sync();
    world.proxy.heal();
    a.sync();
    assert_in_step(&a, &b);
}

/// Makes the database, joins it and passes an edit, all with devices that `set_up` has prepared.
#[track_caller]
pub fn assert_usable(world: &World, set_up: impl Fn(Device) -> Device) {
    let [a, b] = ["a", "b"].map(|name| set_up(world.device(name)));
    a.write("Note.md", "from a\n");
    a.join("init", &[]).succeeds();
    b.join("clone", &[]).succeeds();
    b.replace("Note.md", "from a", "from b");
    sync_in_turn([&b, &a]);
    assert_eq!(a.text("Note.md"), "from b\n");
}

#[test]
fn a_clone_gets_through_a_link_that_fails_every_sixth_request() {
    let world = World::new();
    let a = world.founder(&[]);
    let requests = AtomicUsize::new(1);
    world.proxy.set_rule(move |_| match requests.fetch_add(1, Ordering::SeqCst) % 6 {
        0 => Verdict::answer(503, &[], "upstream unavailable"),
        _ => Verdict::Forward,
    });
    assert_in_step(&a, &world.member("b"));
}

#[test]
fn a_clone_gets_through_a_link_that_fails_every_other_request_of_the_feed() {
    let world = World::new();
    let a = world.founder(&[]);
    a.replace(&note(1), "second", "edited");
    a.sync();
    let requests = [(); 2].map(|()| AtomicUsize::new(0));
    world.proxy.set_rule(move |request| {
        let kind = ["/_changes", "/_bulk_get"].iter().position(|kind| request.uri().path().ends_with(kind));
        match kind.map(|kind| requests[kind].fetch_add(1, Ordering::SeqCst) % 2) {
            Some(0) => Verdict::answer(503, &[], "upstream unavailable"),
            _ => Verdict::Forward,
        }
    });
    let b = world.device("b");
    b.join("clone", &["--chunks", "all"]).succeeds();
    assert_in_step(&a, &b);
}

#[test]
fn attachments_travel_compressed_unless_a_proxy_refuses_that() {
    const SIZE: usize = 1_000_000;
    const AS_BASE64_TWICE: usize = SIZE * 16 / 9;
    let world = World::new();
    let (a, b) = world.pair();
    // This keeps the link from looking fast.
    world.proxy.set_round_trip(std::time::Duration::from_millis(100));
    let before = world.proxy.bytes();
    a.write_noise("Scan.pdf", SIZE, 1);
    sync_in_turn([&a, &b]);
    let (sent, answered) = world.proxy.bytes();
    let is_compressed = |bytes| bytes < AS_BASE64_TWICE * 8 / 10;
    assert!(is_compressed(sent - before.0));
    // CouchDB compresses no answer.
    assert_eq!(is_compressed(answered - before.1), cfg!(not(feature = "real-couchdb")));

    world.proxy.set_rule(|request| match request.extensions().get::<Compressed>() {
        Some(_) => Verdict::answer(403, &[], "<html>Blocked by the firewall</html>"),
        None => Verdict::Forward,
    });
    a.write_noise("Other.pdf", SIZE, 2);
    sync_in_turn([&a, &b]);
    assert_in_step(&a, &b);
}

#[test]
fn a_compressed_answer_that_is_damaged_or_a_bomb_changes_nothing() {
    let world = World::new();
    let (a, b) = world.pair();
    a.append(&note(1), "from a\n");
    a.sync();
    let mut gzip = compress::Gzip::default();
    let first = gzip.part(b" ");
    let bomb = [first, gzip.part(&[b' '; 1 << 20]).repeat(4_000)].concat();
    let whole = compress::Gzip::whole(br#"{"results":[]}"#);
    let cases = [
        (bomb, "too large"),
        (whole[..whole.len() - 4].to_vec(), "cut short"),
        (b"plain, and not short".to_vec(), "damaged"),
    ];
    for (body, cause) in cases {
        world.proxy.set_rule(move |request| match request.uri().path().ends_with("_bulk_get") {
            true => Verdict::answer(200, &[("content-encoding", "gzip")], body.clone()),
            false => Verdict::Forward,
        });
        b.run(&["sync"]).exits(1).says(cause);
        assert_eq!(b.text(&note(1)), note_text(1));
    }
    world.proxy.heal();
    b.sync();
    assert_in_step(&a, &b);
}
