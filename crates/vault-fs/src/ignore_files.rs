//! Reading the two dialects of ignore file.

use std::io::{self, ErrorKind};
use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use unicode_normalization::UnicodeNormalization;

use crate::STATE_DIR;

/// `.livesync/ignore`: Git's rules, with what the official CLI adds to them.
pub(crate) fn own(root: &Path) -> io::Result<Gitignore> {
    let mut builder = GitignoreBuilder::new("");
    let file = root.join(STATE_DIR).join("ignore");
    for (number, line) in lines(&file)? {
        if line.strip_prefix("import:").is_some_and(|name| name.trim() == ".gitignore") {
            let imported = root.join(".gitignore");
            lines(&imported)?
                .into_iter()
                .try_for_each(|(number, line)| add(&mut builder, &imported, number, &at_any_depth(line)))?;
        } else {
            add(&mut builder, &file, number, &at_any_depth(line))?;
        }
    }
    builder.build().map_err(io::Error::other)
}

/// A file that the plug-in's `ignoreFiles` names. Its patterns ignore case, and start at the file's own folder.
pub(crate) fn plug_in(folder: &Path, names: &[String]) -> io::Result<Gitignore> {
    let mut builder = GitignoreBuilder::new("");
    builder.case_insensitive(true).map_err(io::Error::other)?;
    for file in names.iter().map(|name| folder.join(name)) {
        for (number, line) in lines(&file)? {
            let (negation, pattern) =
                line.strip_prefix('!').map_or(("", &line[..]), |pattern| ("!", pattern));
            add(&mut builder, &file, number, &format!("{negation}/{}", pattern.trim_start_matches('/')))?;
        }
    }
    builder.build().map_err(io::Error::other)
}

/// The official CLI matches `a/b/` at any depth. A leading slash anchors it, as in Git.
fn at_any_depth(line: String) -> String {
    if line.ends_with('/') && !line.starts_with(['/', '!']) { format!("**/{line}") } else { line }
}

fn add(builder: &mut GitignoreBuilder, file: &Path, number: usize, pattern: &str) -> io::Result<()> {
    let added = builder.add_line(None, pattern).map(drop);
    added.map_err(|error| {
        io::Error::new(ErrorKind::InvalidData, format!("{}, line {number}: {error}", file.display()))
    })
}

/// The patterns, with their line numbers. A file that cannot be read is an error: going on would upload what it hides.
fn lines(file: &Path) -> io::Result<Vec<(usize, String)>> {
    let unusable = |reason: &dyn std::fmt::Display| {
        io::Error::other(format!("could not read {}: {reason}", file.display()))
    };
    let text = match std::fs::read_to_string(file) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            let is_link = file.is_symlink();
            return if is_link {
                Err(unusable(&"it is a link whose target is gone"))
            } else {
                Ok(Vec::new())
            };
        }
        Ok(text) if !text.contains('\0') => text,
        Err(error) if error.kind() != ErrorKind::InvalidData => return Err(unusable(&error)),
        _ => return Err(unusable(&"it is not UTF-8; save it as UTF-8")),
    };
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let lines = text
        .split(['\n', '\r'])
        .map(|line| if line.ends_with("\\ ") { line.trim_start() } else { line.trim() });
    let patterns = (1..).zip(lines).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    Ok(patterns.map(|(number, line)| (number, line.nfc().collect())).collect())
}
