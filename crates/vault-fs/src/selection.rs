//! Which paths are synced.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datastructure::{Namespace, VaultPath};
use ignore::Match;
use ignore::gitignore::Gitignore;
use parking_lot::Mutex;
use reconciler::{Cause, plain_spelling};
use unicode_normalization::UnicodeNormalization;

use crate::{STATE_DIR, ignore_files, names, transit};

/// The plug-in's flag files, which are never synced.
pub const FLAG_FILES: [&str; 5] =
    ["redflag.md", "redflag2.md", "redflag3.md", "flag_rebuild.md", "flag_fetch.md"];
/// Lowercasing would turn a path with one of these into the id of another family.
const ID_PREFIXES: [&str; 5] = ["h:", "f:", "i:", "ix:", "ps:"];

/// The user's filters, beside `.livesync/ignore`.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Whether paths that begin with a dot are synced.
    pub hidden: bool,
    /// If there are any, only ordinary files in these folders are synced.
    pub only: Vec<String>,
    /// The names of the plug-in's ignore files, looked for in every folder.
    pub ignore_files: Vec<String>,
    /// JavaScript expressions, as in the plug-in. If there are any, an ordinary path must match one.
    pub only_patterns: Vec<String>,
    /// No ordinary path that matches one of these is synced.
    pub ignore_patterns: Vec<String>,
    /// If there are any, a hidden path must match one.
    pub hidden_only_patterns: Vec<String>,
    /// No hidden path that matches one of these is synced.
    pub hidden_ignore_patterns: Vec<String>,
    /// Whether those expressions are case-sensitive. Set it if the database's ids are.
    pub case_sensitive: bool,
}

impl Selection {
    /// Fails if one of the expressions is malformed.
    pub fn check(&self) -> io::Result<()> {
        self.expressions().map(drop)
    }

    /// The compiled expressions for ordinary paths, and those for hidden ones.
    fn expressions(&self) -> io::Result<(Expressions, Expressions)> {
        let compile = |only: &[String], ignore: &[String]| {
            Expressions::new(only.to_vec(), ignore.to_vec(), self.case_sensitive)
        };
        Ok((
            compile(&self.only_patterns, &self.ignore_patterns)?,
            compile(&self.hidden_only_patterns, &self.hidden_ignore_patterns)?,
        ))
    }
}

/// A [`Selection`] and the ignore files, as read for one scan.
pub(crate) struct Rules {
    root: PathBuf,
    selection: Selection,
    ignore: Gitignore,
    ordinary: Expressions,
    hidden: Expressions,
    plug_in_files: Mutex<HashMap<String, Arc<Gitignore>>>,
}

impl Rules {
    pub fn read(root: &Path, selection: &Selection) -> io::Result<Self> {
        let (ordinary, hidden) = selection.expressions()?;
        let mut selection = selection.clone();
        selection.only.iter_mut().for_each(|folder| {
            // No synced name holds a backslash, so one here was typed as a separator.
            let names = folder.trim().split(['/', '\\']).filter(|name| !matches!(*name, "" | "."));
            *folder = comparable(&names.collect::<Vec<_>>().join("/"))
        });
        if selection.only.iter().any(String::is_empty) {
            // It names the vault itself.
            selection.only.clear();
        }
        Ok(Self {
            root: root.to_owned(),
            ignore: ignore_files::own(root)?,
            ordinary,
            hidden,
            selection,
            plug_in_files: Mutex::default(),
        })
    }

    /// Why a file is not synced, or why nothing below a folder is.
    pub fn exclusion(&self, path: &VaultPath, is_folder: bool) -> Option<Cause> {
        let left_out = |reason: &str| Some(Cause::LeftOut(reason.to_owned()));
        let (text, is_hidden) = (path.as_str(), path.namespace() == Namespace::Hidden);
        let has_segment = |name: &str| text.split('/').any(|segment| segment.eq_ignore_ascii_case(name));
        if has_segment(STATE_DIR) || has_segment(".git") {
            return Some(Cause::BadPath("it lies in .livesync or .git".to_owned()));
        }
        if has_segment(transit::DIR) {
            return left_out("livesync keeps files there on their way to and from another mount");
        }
        if is_hidden {
            if !self.selection.hidden {
                return left_out("hidden files are not synced");
            }
            if text.starts_with(".trash") || has_segment("node_modules") || has_segment("obsidian-livesync") {
                return left_out(
                    "Obsidian's trash, node_modules and the LiveSync plug-in's folder are never synced",
                );
            }
        } else if text.contains("/.") {
            return left_out("names that begin with a dot are not synced");
        } else if FLAG_FILES.contains(&text)
            || text.starts_with("livesync_log_")
            || text.starts_with("LIVESYNC_LOG_")
        {
            return left_out("the plug-in's flag and log files are never synced");
        } else if !self.is_chosen(text, is_folder) {
            return left_out("it is in none of the folders that the setting `only` names");
        }

        let composed: Cow<'_, str> =
            if text.is_ascii() { text.into() } else { text.nfc().collect::<String>().into() };
        if let Some(pattern) = ignored_by(&self.ignore, &composed, is_folder) {
            return left_out(&format!("it matches `{pattern}` in .livesync/ignore"));
        }
        if let Some(name) = self.litter_in(&composed, is_folder) {
            return left_out(&format!(
                "other programs make `{name}` for their own use; the line `!{name}` in .livesync/ignore syncs it"
            ));
        }
        match self.ignored_by_plug_in(&composed, is_folder) {
            Ok(None) => {}
            Ok(Some(pattern)) => {
                return left_out(&format!("it matches `{pattern}` in one of the plug-in's ignore files"));
            }
            Err(error) => return Some(Cause::Unreadable(error.to_string())),
        }
        if !is_folder && !(if is_hidden { &self.hidden } else { &self.ordinary }).admit(&composed) {
            return left_out("one of the plug-in's regular expressions excludes it");
        }
        if ID_PREFIXES
            .iter()
            .any(|prefix| text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix)))
        {
            return Some(Cause::BadPath(
                "the database reserves names that begin h:, f:, i:, ix: or ps:".to_owned(),
            ));
        }
        (cfg!(windows) && text.split('/').any(names::windows_forbids))
            .then(|| Cause::BadPath("Windows does not allow this name".to_owned()))
    }

    /// The first name along a path that is litter, and that the user has not asked for.
    fn litter_in<'a>(&self, path: &'a str, is_folder: bool) -> Option<&'a str> {
        let folders = path.match_indices('/').map(|(slash, _)| (&path[..slash], true));
        folders.chain([(path, is_folder)]).find_map(|(path, is_folder)| {
            let name = path.rsplit('/').next()?;
            (names::is_litter(name, is_folder) && !self.ignore.matched(path, is_folder).is_whitelist())
                .then_some(name)
        })
    }

    fn is_chosen(&self, path: &str, is_folder: bool) -> bool {
        let within = |inner: &str, outer: &str| {
            inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        self.selection.only.is_empty() || {
            let path = comparable(path);
            self.selection
                .only
                .iter()
                .any(|folder| within(&path, folder) || (is_folder && within(folder, &path)))
        }
    }

    /// The nearest ignore file with a matching pattern decides.
    fn ignored_by_plug_in(&self, path: &str, is_folder: bool) -> io::Result<Option<String>> {
        // A deeper ignore file may include a file again, so a folder is never excluded as a whole.
        if self.selection.ignore_files.is_empty() || is_folder {
            return Ok(None);
        }
        for start in path.rmatch_indices('/').map(|(slash, _)| slash + 1).chain([0]) {
            let (folder, rest) = path.split_at(start);
            let known = self.plug_in_files.lock().get(folder).cloned();
            let rules = match known {
                Some(rules) => rules,
                None => {
                    Arc::new(ignore_files::plug_in(&self.root.join(folder), &self.selection.ignore_files)?)
                }
            };
            self.plug_in_files.lock().insert(folder.to_owned(), rules.clone());
            match rules.matched_path_or_any_parents(rest, false) {
                Match::Ignore(pattern) => {
                    return Ok(Some(pattern.original().trim_start_matches('/').to_owned()));
                }
                Match::Whitelist(_) => break,
                Match::None => {}
            }
        }
        Ok(None)
    }
}

/// As in Git, nothing below an ignored folder can be included again.
fn ignored_by<'a>(rules: &'a Gitignore, path: &str, is_folder: bool) -> Option<&'a str> {
    let folders = path.match_indices('/').map(|(slash, _)| (&path[..slash], true));
    folders.chain([(path, is_folder)]).find_map(|(path, is_folder)| match rules.matched(path, is_folder) {
        Match::Ignore(pattern) => Some(pattern.original().trim_start_matches("**/")),
        _ => None,
    })
}

fn comparable(path: &str) -> String {
    plain_spelling(path).to_lowercase()
}

/// Each expression comes with whether a leading `!!` inverts it.
struct Expressions {
    only: Vec<(regress::Regex, bool)>,
    ignore: Vec<(regress::Regex, bool)>,
}

impl Expressions {
    fn new(only: Vec<String>, ignore: Vec<String>, case_sensitive: bool) -> io::Result<Self> {
        let compile = |source: String| {
            let (pattern, inverted) =
                source.strip_prefix("!!").map_or((&source[..], false), |pattern| (pattern, true));
            let compiled = regress::Regex::with_flags(pattern, if case_sensitive { "" } else { "i" });
            let invalid =
                |error| io::Error::other(format!("the pattern `{source}` is no regular expression: {error}"));
            compiled.map(|regex| (regex, inverted)).map_err(invalid)
        };
        Ok(Self {
            only: only.into_iter().map(compile).collect::<io::Result<_>>()?,
            ignore: ignore.into_iter().map(compile).collect::<io::Result<_>>()?,
        })
    }

    fn admit(&self, path: &str) -> bool {
        let matches = |(regex, inverted): &(regress::Regex, bool)| regex.find(path).is_some() != *inverted;
        (self.only.is_empty() || self.only.iter().any(matches)) && !self.ignore.iter().any(matches)
    }
}
