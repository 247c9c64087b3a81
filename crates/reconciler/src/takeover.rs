//! Noticing that another file has taken a file's name, as when a note is archived and begun anew from a template.
//!
//! That looks like an edit. But another device's edit of the old note must not be merged into the new one.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use crate::link::Link;
use crate::observe::Observed;
use crate::plan::{Planned, Seen, Step, Subject};
use crate::{Error, Round, Synced};

impl Round {
    /// Publishes each such file as unrelated to the revision before it, so that an edit of that one is a conflict.
    pub(crate) async fn mark_takeovers(&self, plan: &mut [Planned]) -> Result<(), Error> {
        let sent = plan.iter().filter_map(|planned| planned.step.uploads().cloned());
        if !plan.iter().any(|planned| planned.synced.is_some()) {
            return Ok(());
        }
        let earlier = self.0.new_files(&HashSet::new()).into_iter().map(|(_, file)| file);
        let files: HashMap<_, _> = earlier.chain(sent).map(|file| (file.found.identity, file)).collect();
        let identity = |planned: &Planned| planned.synced.as_ref()?.identity;
        let moved: HashMap<_, _> = plan
            .iter()
            .filter_map(|planned| {
                Some((identity(planned).filter(|id| files.contains_key(id))?, planned.synced.clone()?))
            })
            .collect();

        for planned in plan {
            let Some(synced) = &planned.synced else { continue };
            // Some editors save by renaming the old file to a backup, which has another suffix.
            let suffix = |path: &str| Path::new(path).extension().map(ToOwned::to_owned);
            let is_elsewhere = |file: &&Seen| {
                file.path != synced.path && suffix(file.path.as_str()) == suffix(synced.path.as_str())
            };
            let went_to = identity(planned).and_then(|identity| files.get(&identity)).filter(is_elsewhere);
            let came_from = |file: &Seen| {
                moved
                    .get(&file.found.identity)
                    .is_some_and(|old| old.path != synced.path && Some(old.digest) == file.digest)
            };
            let has_come = planned.step.uploads().is_some_and(came_from);
            if (went_to.is_none() && !has_come)
                || matches!(planned.step, Step::Blocked(_) | Step::Delete { .. })
            {
                continue;
            }
            let Some(Observed { subject: Some(subject), .. }) = self.0.observe(&planned.id, &[])? else {
                continue;
            };
            let Some(file) =
                subject.disk.as_ref().filter(|file| Some(file.found.identity) != synced.identity)
            else {
                continue;
            };
            if (has_come || self.has_text_of(went_to, synced, &subject).await?)
                && let Step::Upload { file, parent, forks, .. } = subject.upload(file)
            {
                planned.step = Step::Upload { file, parent, forks, ctime: None, link: Link::Unrelated };
            }
        }
        Ok(())
    }

    /// Where a file system records no time of birth, a new file can have the identity of one that is gone.
    async fn has_text_of(
        &self,
        file: Option<&Seen>,
        synced: &Synced,
        subject: &Subject,
    ) -> Result<bool, Error> {
        match (file, &subject.shown) {
            (Some(file), _) if file.digest == Some(synced.digest) => Ok(true),
            (Some(file), Some(shown)) => self.is_edited_copy(shown, file).await,
            _ => Ok(false),
        }
    }
}
