//! A log that no longer reads as it was written. Each acknowledged write is served, or its loss is named.

use std::sync::Arc;

use datastructure::{DocId, History};
use local_store::{Memory, Store};

use crate::support::{Contents, DAMAGED, Files, Step, contents, doc, files_of, medium_with, steps};

/// A base, a log and the watermark, with everything flushed.
fn sound_store(seed: u64) -> (Files, Contents) {
    let disk = Arc::new(Memory::default());
    let store = Store::on(disk.clone()).unwrap();
    let steps = steps(seed, 24).into_iter().filter(|step| !matches!(step, Step::Delete(_)));
    steps.for_each(|step| step.run(&store).unwrap());
    (files_of(&disk), contents(&store))
}

fn differences(found: &Contents, expected: &Contents) -> Vec<String> {
    let mut names: Vec<_> = found.keys().chain(expected.keys()).cloned().collect();
    names.retain(|name| found.get(name) != expected.get(name));
    names.sort();
    names.dedup();
    names
}

#[test]
fn one_wrong_byte_anywhere_costs_at_most_one_body_whose_document_is_named() {
    let (mut random, mut named) = (fastrand::Rng::with_seed(1), 0);
    for (files, expected) in [1, 2].map(sound_store) {
        for (name, at) in files.iter().flat_map(|(name, bytes)| (0..bytes.len()).map(move |at| (name, at))) {
            let mut damaged = files.clone();
            damaged.get_mut(name).unwrap()[at] ^= random.u8(1..);
            let store = Store::on(medium_with(&damaged)).unwrap();
            let found = contents(&store);
            assert_eq!(store.gaps(), [], "{name} at {at}");
            match &differences(&found, &expected)[..] {
                [] => {}
                [one] if found[one].matches(DAMAGED).count() == 1 => named += 1,
                others => panic!("{name} at {at}: {others:?}"),
            }
        }
    }
    assert!(named > 100);
}

#[test]
fn a_ruined_stretch_or_a_flushed_segment_cut_at_any_byte_is_named_and_stays_named() {
    let (files, expected) = sound_store(3);
    let segments = files.iter().filter(|(name, _)| *name != "flushed");
    for (name, at) in segments.flat_map(|(name, bytes)| (0..bytes.len()).map(move |at| (name, at))) {
        for is_cut in [false, true] {
            let (mut damaged, case) = (files.clone(), format!("{name} at {at}, cut: {is_cut}"));
            let bytes = damaged.get_mut(name).unwrap();
            if is_cut {
                bytes.truncate(at);
            } else {
                bytes.iter_mut().skip(at).take(40).for_each(|byte| *byte = 0xaa);
            }
            let disk = medium_with(&damaged);
            let store = Store::on(disk.clone()).unwrap();
            let (found, gaps) = (contents(&store), store.gaps());
            let mut changed = differences(&found, &expected);
            changed.retain(|name| found.get(name).is_none_or(|text| !text.contains(DAMAGED)));
            assert!(changed.is_empty() || !gaps.is_empty(), "{case}: {changed:?}");
            // Forty bytes reach into two frames at most, unless they take a database's creation.
            let documents = changed.iter().filter(|name| name.contains('/')).count();
            assert!(is_cut || documents <= 2 || store.names() != ["one", "two"], "{case}");

            store.compact(|_| usize::MAX).unwrap();
            let store = Store::on(disk).unwrap();
            assert_eq!((contents(&store), store.gaps()), (found, gaps), "{case}");
        }
    }
}

#[test]
fn a_missing_segment_is_named() {
    let (files, _) = sound_store(3);
    for name in files.keys().filter(|name| *name != "flushed") {
        let mut damaged = files.clone();
        damaged.remove(name);
        assert_eq!(Store::on(medium_with(&damaged)).unwrap().gaps().len(), 1, "{name}");
    }
}

/// Three revisions of a note and then another note, each flushed, with the second revision's record ruined.
fn with_a_gap() -> Files {
    let (disk, first) = (Arc::new(Memory::default()), History::root([1; 16]));
    let (store, second) = (Store::on(disk.clone()).unwrap(), first.child([0x22; 16]));
    let third = second.child([3; 16]);
    for (id, history) in
        [("note.md", &first), ("note.md", &second), ("note.md", &third), ("other.md", &first)]
    {
        store.database("d").unwrap().put(&[doc(id, history, "text")]).unwrap();
        store.flush().unwrap();
    }
    let mut files = files_of(&disk);
    let log = files.get_mut("000001.log").unwrap();
    let at = log.windows(8).position(|bytes| bytes == b"22222222").unwrap();
    log[at..][..8].fill(0);
    files
}

#[test]
fn a_gap_names_its_document_and_is_never_cut_even_without_the_watermark() {
    let mut files = with_a_gap();
    files.remove("flushed");
    let disk = medium_with(&files);
    let store = Store::on(disk.clone()).unwrap();
    let database = store.database("d").unwrap();

    assert_eq!(files_of(&disk)["000001.log"], files["000001.log"]);
    assert_eq!(Vec::from_iter(store.gaps().into_iter().map(|gap| gap.document)), [Some("note.md".into())]);
    let tree = database.get(&DocId::new("note.md")).unwrap().unwrap().tree;
    assert_eq!(Vec::from_iter(tree.leaves().iter().map(|leaf| leaf.rev.generation())), [3]);
    assert_eq!(database.counts().live, 2);

    store.dismiss_gaps().unwrap();
    assert_eq!((store.gaps(), Store::on(disk).unwrap().gaps()), (Vec::new(), Vec::new()));
}

#[test]
fn a_sequence_number_that_was_lost_is_not_given_out_again() {
    let mut files = with_a_gap();
    let log = files.get_mut("000001.log").unwrap();
    log.truncate(log.len() - 60);
    let store = Store::on(medium_with(&files)).unwrap();
    assert!(store.database("d").unwrap().counts().seq >= 4);
}

#[test]
fn putting_a_revision_again_replaces_its_damaged_body() {
    let (disk, docs) = (Arc::new(Memory::default()), [doc("a", &History::root([1; 16]), "the body")]);
    let store = Store::on(disk.clone()).unwrap();
    store.database("d").unwrap().put(&docs).and_then(|()| store.flush()).unwrap();
    let mut files = files_of(&disk);
    *files.get_mut("000001.log").unwrap().last_mut().unwrap() ^= 1;

    let disk = medium_with(&files);
    let store = Store::on(disk.clone()).unwrap();
    assert!(contents(&store)["d/a"].contains(DAMAGED));
    store.database("d").unwrap().put(&docs).unwrap();
    assert!(contents(&Store::on(disk).unwrap())["d/a"].contains("the body"));
}
