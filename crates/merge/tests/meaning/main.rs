//! Two people make random edits to a random note. The merge must hold the edits of both, or decline.
//!
//! `git merge-file` gets the same edits. `MERGE_CASES` sets how many, and `--nocapture` shows the counts.

mod facts;
mod note;

use std::path::Path;
use std::process::Command;

use facts::Facts;
use fastrand::Rng;
use note::Note;

#[test]
fn a_merge_holds_both_edits_and_declines_at_most_half_as_often_as_git() {
    let cases: u64 = std::env::var("MERGE_CASES").map_or(500, |cases| cases.parse().unwrap());
    let folder = tempfile::tempdir().unwrap();
    let (mut declined, mut git_declined, mut git_wrong) = (0, 0, 0);
    let mut failures = Vec::new();
    for seed in 0..cases {
        let texts = versions(seed);
        let facts = texts.each_ref().map(|text| Facts::read(text).unwrap());
        let judge = |merged: &[u8]| Facts::read(str::from_utf8(merged).unwrap())?.is_merge_of(&facts);

        let [base, ours, theirs] = texts.each_ref().map(String::as_bytes);
        let merged = merge::merge("a.md", base, ours, theirs);
        assert_eq!(merged, merge::merge("a.md", base, theirs, ours), "seed {seed}");
        match merged {
            Ok(merged) => failures.extend(judge(&merged).err().map(|fault| {
                format!(
                    "seed {seed}: {fault}\n{}=====\n{}",
                    texts.join("=====\n"),
                    String::from_utf8_lossy(&merged)
                )
            })),
            Err(_) => declined += 1,
        }
        match git_merge(folder.path(), &texts) {
            Some(merged) => git_wrong += usize::from(judge(&merged).is_err()),
            None => git_declined += 1,
        }
    }
    println!("{cases} cases: {declined} declined and {} wrong", failures.len());
    println!("git merge-file: {git_declined} declined and {git_wrong} wrong");
    assert!(failures.is_empty(), "{}", failures[0]);
    assert!(2 * declined <= git_declined);
}

/// The base and the two sides, each of which has one or two edits.
fn versions(seed: u64) -> [String; 3] {
    let mut rng = Rng::with_seed(seed);
    let base = Note::random(&mut rng);
    let [ours, theirs] = [(); 2].map(|()| {
        let mut side = base.clone();
        (0..rng.u8(1..=2)).for_each(|_| side.edit(&mut rng));
        side
    });
    [base, ours, theirs].map(|note| note.to_string())
}

fn git_merge(folder: &Path, texts: &[String; 3]) -> Option<Vec<u8>> {
    for (name, text) in ["base", "ours", "theirs"].iter().zip(texts) {
        std::fs::write(folder.join(name), text).expect("the folder is writable");
    }
    let mut git = Command::new("git");
    git.args(["merge-file", "--stdout", "ours", "base", "theirs"]).current_dir(folder);
    let output = git.output().expect("git is installed");
    // The exit code is the number of conflicts.
    assert!(matches!(output.status.code(), Some(0..=127)), "{output:?}");
    output.status.success().then_some(output.stdout)
}
