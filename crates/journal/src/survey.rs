//! Listing the bucket, and what a listing shows.

use std::collections::{HashMap, HashSet};

use xxhash_rust::xxh3::Xxh3;

use crate::control::{SALT_PREFIX, WIPING};
use crate::ports::Object;
use crate::{Error, Journal, name};

pub(crate) const OBJECTS: usize = 1_000_000;
/// A poll covers this many of the newest packs, which fit one page.
const POLLED_PACKS: usize = 100;
/// Each salt costs a reader a slow key derivation.
const SALTS: usize = 16;
/// When more packs than this are out of order, the times come from copying the bucket and not from its devices.
const OLD_PACKS_TO_HEAL: usize = 32;
const FUTURE_MS: i64 = 60 * 60 * 1000;

/// Everything under the prefix, at one moment.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// The packs, in the order of their names.
    pub packs: Vec<Object>,
    /// The objects whose names begin with an underscore. Official peers pass over them.
    pub control: Vec<Object>,
    /// Every other name. An official peer takes it for a pack, and stops there.
    pub strays: Vec<String>,
}

/// How far a device has read, in a form that one short listing can check.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Position {
    digest: String,
    /// The digest covers the packs above this name.
    after: String,
    newest: String,
}

impl Journal {
    /// Lists the whole prefix. A cursor would miss a pack that turns up below it.
    pub async fn survey(&self) -> Result<Survey, Error> {
        self.survey_after("").await
    }

    /// Whether the newest packs are other than they were at `position`. It takes one request.
    pub async fn has_changed(&self, position: &Position) -> Result<bool, Error> {
        Ok(digest(&self.survey_after(&position.after).await?.packs) != position.digest)
    }

    /// As [`Survey::salts`], without listing the packs.
    pub async fn salts(&self) -> Result<Vec<Vec<u8>>, Error> {
        Ok(self.survey_after(SALT_PREFIX).await?.salts())
    }

    pub(crate) async fn survey_after(&self, after: &str) -> Result<Survey, Error> {
        let (mut survey, mut token, mut tokens, mut count) = (Survey::default(), None, HashSet::new(), 0);
        loop {
            let page = self.bucket.list(after, token).await?;
            count += page.objects.len().max(1);
            for object in page.objects {
                match object.name.as_str() {
                    // A provider's console makes this object when the user creates a folder.
                    "" => {}
                    "a1~manifest.json" => return Err(Error::Adaptive),
                    name if name.starts_with('_') => survey.control.push(object),
                    name if name::time(name).is_some() => survey.packs.push(object),
                    _ => survey.strays.push(object.name),
                }
            }
            token = page.next;
            match &token {
                None => break,
                Some(token) if count <= OBJECTS && tokens.insert(token.clone()) => {}
                Some(_) => return Err(Error::EndlessListing),
            }
        }
        survey.packs.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(survey)
    }
}

impl Survey {
    /// The pack of this name.
    pub fn pack(&self, name: &str) -> Option<&Object> {
        self.packs.binary_search_by(|pack| pack.name.as_str().cmp(name)).ok().map(|index| &self.packs[index])
    }

    /// The greatest name of a pack, or the empty text.
    pub fn newest(&self) -> &str {
        self.packs.last().map_or("", |pack| &pack.name)
    }

    /// The position of a device that has dealt with all these packs.
    pub fn position(&self) -> Position {
        let (older, polled) = self.packs.split_at(self.packs.len().saturating_sub(POLLED_PACKS));
        let after = older.last().map(|pack| pack.name.clone()).unwrap_or_default();
        Position { digest: digest(polled), after, newest: self.newest().to_owned() }
    }

    /// The salts that [`Journal::remember_salt`] has kept.
    pub fn salts(&self) -> Vec<Vec<u8>> {
        let salt = |object: &Object| hex::decode(object.name.strip_prefix(SALT_PREFIX)?).ok();
        self.control.iter().filter_map(salt).take(SALTS).collect()
    }

    /// Whether a [`Journal::wipe`] has begun and not ended.
    pub fn is_being_wiped(&self) -> bool {
        self.control.iter().any(|object| object.name == WIPING)
    }

    /// The packs that an official peer's cursor may have passed, and that have no copy where it would find them.
    ///
    /// A pack is out of order if a greater name was stored earlier. Some servers count whole seconds, so it also is if
    /// it is one of `new`, which a device did not have at `before`, and sorts below a name that was there then.
    pub fn hidden(&self, new: &[Object], before: &Position) -> Vec<&Object> {
        let new: HashSet<_> = new.iter().map(|pack| &pack.name).collect();
        let (mut earliest_above, mut last_copies) = (i64::MAX, HashMap::new());
        for pack in self.packs.iter().rev() {
            let is_late =
                pack.modified > earliest_above || (new.contains(&pack.name) && pack.name < before.newest);
            last_copies.entry(name::tag(&pack.name)).or_insert(is_late.then_some(pack));
            earliest_above = earliest_above.min(pack.modified);
        }
        let mut hidden: Vec<_> = last_copies.into_values().flatten().collect();
        if hidden.len() > OLD_PACKS_TO_HEAL {
            hidden.retain(|pack| new.contains(&pack.name));
        }
        hidden.sort_by_key(|pack| &pack.name);
        hidden
    }
}

impl Object {
    /// Whether its writer named it by a clock that was over an hour ahead of the server's.
    pub fn is_from_the_future(&self) -> bool {
        let is_ahead = |time: i64| time.saturating_sub(self.modified) > FUTURE_MS;
        name::written_tag(&self.name).is_none() && name::time(&self.name).is_some_and(is_ahead)
    }
}

impl Position {
    /// Reads what `to_string` gives. Any other text is the position before the first pack.
    pub fn parse(text: &str) -> Self {
        match text.split('/').collect::<Vec<_>>()[..] {
            [digest, after, newest] => {
                Self { digest: digest.into(), after: after.into(), newest: newest.into() }
            }
            _ => Survey::default().position(),
        }
    }
}

impl std::fmt::Display for Position {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}/{}", self.digest, self.after, self.newest)
    }
}

fn digest(packs: &[Object]) -> String {
    let mut hasher = Xxh3::new();
    packs.iter().for_each(|pack| hasher.update(format!("{}/{}\n", pack.name, pack.etag).as_bytes()));
    format!("{:016x}", hasher.digest())
}
