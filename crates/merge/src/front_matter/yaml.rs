//! Reads a YAML mapping into its properties, each with the exact text that spells it.

use std::ops::Range;

use indexmap::IndexMap;
use saphyr_parser::{Event, Marker, Parser, ScalarStyle};

use crate::Declined;

pub(super) struct Mapping<'a> {
    pub properties: IndexMap<String, Property<'a>>,
    /// The comments and blank lines after the last property.
    pub tail: &'a str,
}

pub(super) struct Property<'a> {
    /// The comments and blank lines above it.
    pub comments: &'a str,
    /// Whole lines, from the key to the end of the value.
    pub text: &'a str,
    pub value: Vec<Token>,
    /// Where in `text` each scalar of the value stands.
    pub scalars: Vec<Range<usize>>,
}

/// A piece of a value, without its spelling. Values stay flat, so nothing recurses on them.
#[derive(Clone, PartialEq)]
pub(super) enum Token {
    Text(String),
    /// A number or a truth value.
    Literal(String),
    Null,
    Tag(String),
    List,
    Map,
    End,
}

impl<'a> Mapping<'a> {
    /// Declines all but a mapping whose keys are distinct and each begin a line. Aliases are never expanded.
    pub(super) fn parse(text: &'a str) -> Result<Self, Declined> {
        // Each key, where its line starts, its value, and the places of its scalars.
        let mut found = Vec::new();
        let (mut depth, mut is_key_next) = (0, true);
        let source = without_tab_indents(text);
        let offsets = Offsets::new(text);
        for event in Parser::new_from_str(&source) {
            let (event, span) = event.map_err(|_| Declined::FrontMatter)?;
            let range = offsets.of(span.start)..offsets.of(span.end);
            let (token, tag) = match event {
                Event::MappingStart(0, None) if depth == 0 && found.is_empty() => {
                    depth = 1;
                    continue;
                }
                Event::MappingEnd if depth == 1 => {
                    depth = 0;
                    continue;
                }
                Event::Scalar(key, ..) if depth == 1 && is_key_next => {
                    let start = line_start(text, range.start);
                    if !text[start..range.start].trim().is_empty() {
                        return Err(Declined::FrontMatter);
                    }
                    found.push((key.into_owned(), start, Vec::new(), Vec::new()));
                    is_key_next = false;
                    continue;
                }
                Event::Scalar(value, style, _, tag) => (scalar(&value, style), tag),
                Event::SequenceStart(_, tag) => (Token::List, tag),
                Event::MappingStart(_, tag) => (Token::Map, tag),
                Event::SequenceEnd | Event::MappingEnd => (Token::End, None),
                Event::Alias(_) => return Err(Declined::FrontMatter),
                _ => continue,
            };
            let (_, start, value, scalars) =
                found.last_mut().filter(|_| !is_key_next).ok_or(Declined::FrontMatter)?;
            match token {
                Token::List | Token::Map => depth += 1,
                Token::End => depth -= 1,
                _ => scalars.push(range.start.saturating_sub(*start)..range.end.saturating_sub(*start)),
            }
            value.extend(tag.map(|tag| Token::Tag(tag.to_string())));
            value.push(token);
            is_key_next = depth == 1;
        }

        let ends: Vec<_> = found.iter().skip(1).map(|&(_, start, ..)| start).chain([text.len()]).collect();
        let (mut properties, mut position) = (IndexMap::new(), 0);
        for ((key, start, value, scalars), end) in found.into_iter().zip(ends) {
            let lines = text[start..end].split_inclusive('\n').rev();
            let between = lines.take_while(|line| line.starts_with('#') || line.trim().is_empty());
            let end = end - between.map(str::len).sum::<usize>();
            let property =
                Property { comments: &text[position..start], text: &text[start..end], value, scalars };
            if properties.insert(key, property).is_some() {
                return Err(Declined::FrontMatter);
            }
            position = end;
        }
        Ok(Self { properties, tail: &text[position..] })
    }
}

fn scalar(value: &str, style: ScalarStyle) -> Token {
    match value {
        _ if style != ScalarStyle::Plain => Token::Text(value.to_owned()),
        "" | "~" | "null" | "Null" | "NULL" => Token::Null,
        _ if value.parse::<f64>().is_ok() || value.to_ascii_lowercase().parse::<bool>().is_ok() => {
            Token::Literal(value.to_owned())
        }
        _ => Token::Text(value.to_owned()),
    }
}

pub(super) fn line_start(text: &str, offset: usize) -> usize {
    text[..offset].rfind('\n').map_or(0, |newline| newline + 1)
}

/// YAML forbids indenting with tabs, but people do it. One space for each keeps all positions as they are.
fn without_tab_indents(text: &str) -> String {
    let lines = text.split_inclusive('\n').map(|line| {
        let rest = line.trim_start_matches('\t');
        " ".repeat(line.len() - rest.len()) + rest
    });
    lines.collect()
}

/// The byte offset of each character, since the parser counts in characters.
struct Offsets(Vec<usize>);

impl Offsets {
    fn new(text: &str) -> Self {
        Self(text.char_indices().map(|(offset, _)| offset).chain([text.len()]).collect())
    }

    fn of(&self, marker: Marker) -> usize {
        self.0[marker.index().min(self.0.len() - 1)]
    }
}
