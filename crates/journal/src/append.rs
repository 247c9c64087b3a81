//! Reading a pack, and storing one where no cursor can have passed it.

use std::mem::replace;

use crate::pack::{self, Damage};
use crate::ports::{Condition, Object, Put};
use crate::{Error, Journal, name};

/// After this many tries the pack is stored all the same, and healing puts it right.
const ATTEMPTS: usize = 4;

impl Journal {
    /// The bytes of a listed pack, as they are stored.
    pub async fn read(&self, pack: &Object) -> Result<Result<Vec<u8>, Damage>, Error> {
        if pack.size > pack::LIMIT_BYTES as u64 {
            return Ok(Err(Damage::TooLarge));
        }
        let content = self.bucket.get(&pack.name, pack::LIMIT_BYTES).await?;
        Ok(content.map(|content| content.bytes).ok_or(Damage::Vanished))
    }

    /// Stores a pack above every other, whatever any clock says. It returns the objects that now hold it.
    ///
    /// `floor` is the name of a pack that is known to be there, or empty. It only shortens the listings.
    pub async fn append(&self, bytes: &[u8], floor: &str) -> Result<Vec<Object>, Error> {
        self.append_as(name::tag_for(bytes), bytes, floor, Condition::None).await
    }

    /// Stores a copy of a pack that is [hidden](crate::Survey::hidden). The copy's name tells other devices that they
    /// need not make one. A pack that has changed since it was listed is left alone.
    pub async fn heal(&self, pack: &Object) -> Result<Vec<Object>, Error> {
        match self.bucket.get(&pack.name, pack::LIMIT_BYTES).await? {
            Some(content) if content.bytes.len() as u64 == pack.size => {
                self.append_as(name::tag(&pack.name), &content.bytes, &pack.name, Condition::Absent).await
            }
            _ => Ok(Vec::new()),
        }
    }

    /// Two devices can give their copies of a pack one name. The second must not replace the first, since its later
    /// time would conceal that a pack stored between the two is out of order. So only an original has no condition.
    async fn append_as(
        &self,
        tag: u64,
        bytes: &[u8],
        floor: &str,
        mut condition: Condition,
    ) -> Result<Vec<Object>, Error> {
        let (mut survey, mut stored) = (self.survey_after(floor).await?, Vec::new());
        for _ in 0..ATTEMPTS {
            let newest = survey.newest().max(floor).to_owned();
            // One millisecond more stays below an official upload that is under way, which the present would hide.
            let time = name::time(&newest).map_or_else(
                || survey.control.iter().map(|object| object.modified).max().unwrap_or_default(),
                |time| time + 1,
            );
            if time >= name::TIMES.end {
                return Err(Error::NoLaterName(newest));
            }
            let name = name::new(time.max(name::TIMES.start), tag);
            let put = self.bucket.put(&name, bytes, replace(&mut condition, Condition::Absent)).await?;
            survey = self.survey_after(&newest).await?;
            // Some servers decline every condition.
            if put == Put::Declined && survey.pack(&name).is_none() {
                self.bucket.put(&name, bytes, Condition::None).await?;
                survey = self.survey_after(&newest).await?;
            }
            stored.extend(survey.pack(&name).cloned());
            if survey.newest() <= name.as_str() {
                break;
            }
        }
        Ok(stored)
    }
}
