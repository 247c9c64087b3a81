//! What the crate promises about its own layout, and about the JSON that it stores.

use std::error::Error;
use std::fs;
use std::path::Path;

use reconciler::{Cause, Digest};

/// Every path that follows `crate::` in the code at or below `path`, cut to its first segment.
fn imports(path: &Path) -> Result<Vec<String>, Box<dyn Error>> {
    let mut found = Vec::new();
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            found.extend(imports(&entry?.path())?);
        }
        return Ok(found);
    }
    for line in fs::read_to_string(path)?.lines().filter(|line| !line.trim_start().starts_with("//")) {
        let first_segment = |rest: &str| rest.chars().take_while(char::is_ascii_alphabetic).collect();
        found.extend(line.split("crate::").skip(1).map(first_segment));
    }
    Ok(found)
}

#[test]
fn a_part_imports_only_the_parts_above_it_in_the_crates_table() -> Result<(), Box<dyn Error>> {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = fs::read_to_string(src.join("lib.rs"))?;
    let rows = lib.lines().filter(|line| line.starts_with("//! | "));
    let parts: Vec<_> = rows.filter_map(|row| row.split('`').nth(1)).collect();
    assert_eq!(parts.len() + 1, fs::read_dir(&src)?.count(), "the table lists everything but lib.rs");

    for (index, part) in parts.iter().enumerate() {
        let folder = src.join(part);
        let mut used = imports(&if folder.is_dir() { folder } else { folder.with_extension("rs") })?;
        used.retain(|other| !parts[..=index].contains(&other.as_str()));
        assert_eq!(used, [""; 0], "imported by {part}");
    }
    Ok(())
}

#[test]
fn digests_and_causes_have_the_json_of_the_first_release() -> Result<(), Box<dyn Error>> {
    let empty = Digest::of(&b""[..])?;
    for (digest, json) in [(Digest::Unknown, "0"), (empty, "204254712233039002205064565430793619839")] {
        assert_eq!(serde_json::to_string(&digest)?, json);
        assert_eq!(serde_json::from_str::<Digest>(json)?, digest);
    }
    assert_eq!(serde_json::to_string(&Cause::Corrupted)?, r#"{"cause":"decayed"}"#);
    Ok(())
}
