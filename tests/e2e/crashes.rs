//! `kill -9` at any moment leaves each file old or new, and the same command finishes the job.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;
use testkit::Running;
use testkit::proxy::Verdict;
use testkit::vault::Shape;

use crate::harness::*;

const VAULT: Shape = Shape { attachments: 2, median_attachment: 300_000, ..Shape::notes(NOTES) };

/// Kills commands at random moments, until it has hit its share of running ones.
struct Killer {
    rng: fastrand::Rng,
    left: u64,
    /// How long the command takes if it is left alone.
    span: Duration,
}

impl Killer {
    fn new(uninterrupted: impl FnOnce()) -> Self {
        let (seed, start) = (amount("SEED", fastrand::u64(..)), Instant::now());
        println!("LIVESYNC_E2E_SEED={seed}");
        uninterrupted();
        Self {
            rng: fastrand::Rng::with_seed(seed),
            left: amount("KILLS", 30).div_ceil(3),
            span: start.elapsed(),
        }
    }

    /// Starts and kills `command` up to three times, checking after each.
    fn harass(&mut self, mut command: Command, check: impl Fn()) {
        for _ in 0..self.rng.u8(1..=3) {
            let mut process = Running::start(command.stdout(Stdio::null()).stderr(Stdio::null())).unwrap();
            std::thread::sleep(self.span.mul_f64(self.rng.f64()));
            let has_ended = process.0.try_wait().unwrap().is_some();
            drop(process);
            check();
            if has_ended {
                self.span = self.span.mul_f64(0.9);
                return;
            }
            self.left = self.left.saturating_sub(1);
        }
    }
}

fn filled(world: &World) -> Device {
    let device = world.device("a");
    VAULT.write(&device.root, 1).unwrap();
    device
}

#[test]
fn a_killed_init_is_finished_by_the_next() {
    let mut killer = Killer::new(|| drop(filled(&World::new()).join("init", &[]).succeeds()));
    while killer.left > 0 {
        let world = World::new();
        let a = filled(&world);
        let before = a.contents();
        killer.harass(a.join_command("init", &[]), || assert_eq!(a.contents(), before));
        a.join("init", &[]).succeeds();
        assert_eq!(world.member("b").contents(), before);
    }
}

#[test]
fn a_killed_clone_leaves_only_whole_files_and_is_finished_by_the_next() {
    let world = World::new();
    let a = filled(&world);
    a.join("init", &[]).succeeds();
    let (expected, documents) = (a.contents(), world.documents());
    let mut killer = Killer::new(|| drop(world.member("timed")));
    while killer.left > 0 {
        let b = world.device(&format!("clone {}", killer.rng.u64(..)));
        let options = ["--chunks", ["on-demand", "all"][killer.rng.usize(..2)]];
        let only_whole_files =
            || assert!(b.contents().iter().all(|(path, hash)| expected.get(path) == Some(hash)));
        killer.harass(b.join_command("clone", &options), only_whole_files);
        b.join("clone", &options).succeeds();
        assert_eq!(b.contents(), expected);
    }
    assert!(world.documents() == documents, "a clone changed a document");
}

#[test]
fn a_killed_sync_loses_no_edit_and_makes_no_conflict() {
    let world = World::new();
    let (a, b) = world.pair();
    // Each round has uploads, downloads, deletions in both directions and merges.
    let edit = |round: u64| {
        for (device, name, own, line) in [(&a, "a", 10..50, "first"), (&b, "b", 50..90, "last")] {
            for number in own.chain(0..10) {
                device.replace(&note(number), line, &format!("{name}{round}.\n{line}"));
            }
            device.write_noise(&format!("{name}/{round}.png"), 300_000, fastrand::u64(..));
            if round > 0 {
                device.remove(&format!("{name}/{}.png", round - 1));
            }
        }
        a.sync();
    };
    edit(0);
    let (mut killer, mut round) = (Killer::new(|| b.sync()), 0);
    while killer.left > 0 {
        a.sync();
        round += 1;
        edit(round);
        let (old, new) = (b.contents(), a.contents());
        killer.harass(b.command(&["sync"]), || {
            for (path, hash) in b.contents() {
                let is_merged = || {
                    [format!("a{round}."), format!("b{round}."), "last\n".into()]
                        .iter()
                        .all(|mark| b.text(&path).contains(mark))
                };
                assert!(
                    old.get(&path) == Some(&hash) || new.get(&path) == Some(&hash) || is_merged(),
                    "{path}"
                );
            }
        });
        sync_in_turn([&b, &a]);
        assert_in_step(&a, &b);
        assert_eq!(a.paths().len(), NOTES + 2);
        for (name, mut edited) in [("a", (0..10).chain(10..50)), ("b", (0..10).chain(50..90))] {
            assert!(edited.all(|number| {
                (0..=round)
                    .all(|round| a.text(&note(number)).matches(&format!("{name}{round}.")).count() == 1)
            }));
        }
    }
}

#[test]
fn a_killed_clone_resumes_from_its_checkpoint_and_sync_refuses_the_partial_database() {
    let world = World::new();
    let a = world.founder(&["--no-encryption"]);
    let dead = |number| json!({ "_id": format!("h:dead{number}"), "_rev": format!("1-{number:032x}"), "type": "leaf", "data": "x" });
    world.store(&(0..12_000).map(dead).collect::<Vec<_>>());
    let is_page = |uri: &str| {
        uri.contains("_changes") && uri.contains("include_docs=true") && !uri.contains("since=now")
    };

    let (b, reached) = (world.device("b"), Arc::new(AtomicBool::new(false)));
    let second_page = reached.clone();
    world.proxy.set_rule(move |request| match request.uri().to_string() {
        uri if is_page(&uri) && !uri.contains("since=0") => {
            second_page.store(true, Ordering::SeqCst);
            Verdict::StallAfter(0)
        }
        _ => Verdict::Forward,
    });
    let clone = Running::start(b.join_command("clone", &["--chunks", "all"]).stderr(Stdio::null())).unwrap();
    eventually("the second page is asked for", || reached.load(Ordering::SeqCst));
    drop(clone);

    b.write("Mine.md", "mine\n");
    world.assert_no_writes(|| drop(b.run(&["sync"]).exits(REFUSED).says("resumes")));
    assert_eq!(b.paths(), ["Mine.md"]);
    world.proxy.set_rule(move |request| match request.uri().to_string() {
        uri if is_page(&uri) && uri.contains("since=0") => Verdict::answer(400, &[], "the fetch began again"),
        _ => Verdict::Forward,
    });
    b.join("clone", &["--chunks", "all"]).succeeds();
    a.sync();
    assert_in_step(&a, &b);
}
