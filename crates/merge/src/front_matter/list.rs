//! Merges a property that is a set of names, such as `tags` or `aliases`.

use indexmap::IndexMap;

use super::yaml::{Property, Token, line_start};
use super::{Merged, merged_keys};
use crate::changed_side;

/// Obsidian reads a single name under these keys as a list of one.
const LIST_KEYS: [&str; 3] = ["tags", "aliases", "cssclasses"];

/// None unless all three are such sets and the changes fit together.
pub(super) fn merge(
    key: &str,
    base: Option<&Property>,
    ours: &Property,
    theirs: &Property,
) -> Option<Merged> {
    let is_known = LIST_KEYS.contains(&key.to_ascii_lowercase().as_str());
    let base = base.map_or(Some(List::default()), |base| List::parse(base, is_known))?;
    let (ours, theirs) = (List::parse(ours, is_known)?, List::parse(theirs, is_known)?);
    let lists = [&base, &ours, &theirs];
    let has = |name: &str| lists.map(|list| list.items.contains_key(name));

    let mut names = merged_keys(lists.map(|list| &list.items));
    names.retain(|name| changed_side(has(name)) == Some(true));
    // Both sides replaced one name, each with its own.
    if base.items.keys().any(|name| has(name) == [true, false, false])
        && [[false, true, false], [false, false, true]]
            .iter()
            .all(|own| names.iter().any(|name| has(name) == *own))
    {
        return None;
    }

    let layouts = lists.map(|list| list.layout);
    let model = if ours.layout.is_none() || (layouts[1] == layouts[0] && theirs.layout.is_some()) {
        &theirs
    } else {
        &ours
    };
    let layout = model.layout.unwrap_or(Layout { head: "", separator: "", tail: "" });
    let spelled = names.iter().map(|name| {
        let items = lists.map(|list| list.items.get(name).copied());
        let item = changed_side(items).flatten().or(items[1])?;
        Some(match item {
            _ if layout.is_block() => [item.spelling, item.comment].concat(),
            _ if item.spelling == *name && name.contains([',', '[', ']', '{', '}']) => {
                serde_json::Value::from(*name).to_string()
            }
            _ => item.spelling.to_owned(),
        })
    });
    let spelled = spelled.collect::<Option<Vec<_>>>()?;
    let text = if spelled.is_empty() || model.layout.is_none() {
        format!("{}: [{}]\n", model.key?, spelled.join(", "))
    } else if layout.is_block() {
        [layout.head, &spelled.join(&format!("\n{}", layout.separator)), layout.tail].concat()
    } else {
        [layout.head, &spelled.join(layout.separator), layout.tail].concat()
    };
    let items = names.iter().filter_map(|name| ours.items.get(name).or(theirs.items.get(name)));
    let value = [Token::List].into_iter().chain(items.map(|item| item.value.clone())).chain([Token::End]);
    Some(Merged { text, value: value.collect() })
}

#[derive(Default)]
struct List<'a> {
    key: Option<&'a str>,
    items: IndexMap<&'a str, Item<'a>>,
    /// None where there is no item in a list to show it.
    layout: Option<Layout<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
struct Item<'a> {
    value: &'a Token,
    spelling: &'a str,
    /// In a block list, all that follows the name up to the next item's line.
    comment: &'a str,
}

#[derive(Clone, Copy, PartialEq)]
struct Layout<'a> {
    /// All before the first item.
    head: &'a str,
    /// The comma of a flow list, or the indentation and dash of a block list.
    separator: &'a str,
    tail: &'a str,
}

impl Layout<'_> {
    fn is_block(&self) -> bool {
        self.separator.trim() == "-"
    }
}

impl<'a> List<'a> {
    fn parse(property: &'a Property, is_known: bool) -> Option<Self> {
        let Property { text, value, scalars, .. } = property;
        let mut list = Self { key: text.split_once(':').map(|(key, _)| key), ..Self::default() };
        let values = match &value[..] {
            [Token::Null] | [Token::List, Token::End] => return Some(list),
            [Token::List, values @ .., Token::End] => values,
            [Token::Text(name)] if is_known && !name.contains(',') => value,
            _ => return None,
        };
        let (first, last) = (scalars.first()?, scalars.last()?);
        let head = text.get(..first.start)?;
        let dash = &head[line_start(head, head.len())..];
        let is_block = dash.trim() == "-";
        for (number, value) in values.iter().enumerate() {
            let name = match value {
                Token::Text(name) => name,
                // Elsewhere numbers are more likely a position or a range than a set.
                Token::Literal(name) if is_known => name,
                _ => return None,
            };
            let range = scalars.get(number)?;
            let comment = match scalars.get(number + 1) {
                _ if !is_block => "\n",
                Some(next) => text.get(range.end..line_start(text.get(..next.start)?, next.start))?,
                None => text.get(range.end..)?,
            };
            let item =
                Item { value, spelling: text.get(range.clone())?, comment: comment.strip_suffix('\n')? };
            if list.items.insert(name, item).is_some() {
                return None;
            }
        }
        if is_block {
            list.layout = Some(Layout { head, separator: dash, tail: "\n" });
        } else if value.len() > 1 {
            let separator = scalars.get(1).map_or(Some(", "), |second| text.get(first.end..second.start))?;
            list.layout = Some(Layout { head, separator, tail: text.get(last.end..)? });
        }
        Some(list)
    }
}
