//! Splitting JSON objects into members whose values stay as they were sent.
//!
//! serde_json's `RawValue` would scan each value twice, and let half a surrogate pair through, which strict readers of
//! the feed could not parse.

use jiter::Jiter;

use crate::http::{Refusal, Result};

/// The members of a JSON object, each value as checked JSON text.
#[derive(Default)]
pub struct Members<'a>(pub Vec<(String, &'a str)>);

impl<'a> Members<'a> {
    /// Parses a text that holds one object and nothing else.
    pub fn parse(json: &'a [u8]) -> Result<Self> {
        let mut parser = Jiter::new(json);
        let members = Self::read(&mut parser)?;
        parser.finish()?;
        Ok(members)
    }

    /// Parses the object that comes next.
    pub fn read(parser: &mut Jiter<'a>) -> Result<Self> {
        let mut members = Vec::with_capacity(8);
        each_member(parser, |key, parser| {
            members.push((key, value_text(parser)?));
            Ok(())
        })?;
        Ok(Self(members))
    }
}

/// Goes through the object that comes next. `visit` must consume each key's value.
pub fn each_member<'a>(
    parser: &mut Jiter<'a>,
    mut visit: impl FnMut(String, &mut Jiter<'a>) -> Result<()>,
) -> Result<()> {
    let mut next = parser.next_object()?.map(str::to_owned);
    while let Some(key) = next {
        visit(key, parser)?;
        next = parser.next_key()?.map(str::to_owned);
    }
    Ok(())
}

/// Consumes the value that comes next.
fn value_text<'a>(parser: &mut Jiter<'a>) -> Result<&'a str> {
    let kind = parser.peek()?;
    let start = parser.current_index();
    parser.known_skip(kind)?;
    str::from_utf8(parser.slice_to_current(start)).map_err(|_| Refusal::not_json())
}
