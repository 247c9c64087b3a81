//! Noticing that another file has taken a file's name, as when a note is archived and begun anew from a template.
//!
//! That looks like an edit. But another device's edit of the old note must not be merged into the new one.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::observe::Observer;
use crate::content::Reader;
use crate::model::*;
use crate::state::NewFiles;

/// Plans each such file as an upload that is unrelated to its parent, so that an edit of the old file is a conflict.
/// Returns the entries of `plan` that it has changed.
pub(super) async fn find_takeovers<'a>(
    plan: &'a mut [Planned],
    observer: &Observer,
    reader: &Reader,
    new_files: &NewFiles,
) -> Result<Vec<(&'a mut Planned, Subject)>> {
    let identity = |planned: &Planned| planned.synced.as_ref()?.identity;
    let known: HashSet<_> = plan.iter().filter_map(identity).collect();
    let was_synced = |file: &Seen| known.contains(&file.found.identity);
    let earlier = new_files.select(observer.options.now_ms, was_synced).into_iter().map(|(_, file)| file);
    let uploads =
        plan.iter().filter_map(|planned| planned.step.uploads().filter(|file| was_synced(file)).cloned());
    // By identity: where each synced file is now, and where it was.
    let now: HashMap<_, _> = earlier.chain(uploads).map(|file| (file.found.identity, file)).collect();
    let was = |planned: &Planned| {
        Some((identity(planned).filter(|id| now.contains_key(id))?, planned.synced.clone()?))
    };
    let before: HashMap<_, _> = plan.iter().filter_map(was).collect();

    let mut takeovers = Vec::new();
    for planned in plan {
        let Some(synced) = &planned.synced else { continue };
        // Some editors save by renaming the old file to a backup, which has another suffix.
        let suffix = |path: &str| Path::new(path).extension().map(ToOwned::to_owned);
        let is_elsewhere = |file: &&Seen| {
            file.path != synced.path && suffix(file.path.as_str()) == suffix(synced.path.as_str())
        };
        let went_to = identity(planned).and_then(|identity| now.get(&identity)).filter(is_elsewhere);
        let came_from = |file: &Seen| before.get(&file.found.identity).filter(|old| file.has_bytes_of(old));
        let has_come = planned.step.uploads().and_then(came_from).is_some_and(|old| old.path != synced.path);
        if (went_to.is_none() && !has_come) || matches!(planned.step, Step::Blocked(_) | Step::Delete { .. })
        {
            continue;
        }
        let Some(subject) = observer.observe(&planned.id, &[])?.and_then(|it| it.subject) else { continue };
        let is_another = |file: &&Seen| Some(file.found.identity) != synced.identity;
        let Some(file) = subject.disk.as_ref().filter(is_another) else { continue };
        // Where a file system records no time of birth, a new file can reuse an identity. So the text must agree too.
        let is_takeover = match (went_to, &subject.base) {
            _ if has_come => true,
            (Some(moved), _) if moved.has_bytes_of(synced) => true,
            (Some(moved), Some(base)) => reader.is_edited_copy(base, moved).await?,
            _ => false,
        };
        if is_takeover && let Step::Upload { file, parent, forks, .. } = subject.upload(file) {
            planned.step = Step::Upload { file, parent, forks, ctime: None, link: Link::Unrelated };
            takeovers.push((planned, subject));
        }
    }
    Ok(takeovers)
}
