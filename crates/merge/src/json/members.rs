use indexmap::IndexMap;

use super::node::{Node, Value};

/// The members of an object by key, or the items of an array by `id`.
pub(super) type Members<'a> = IndexMap<&'a str, &'a Node<'a>>;

/// None for a scalar, and for an array whose items do not each have an `id` of their own.
pub(super) fn members<'a>(node: &'a Node<'a>) -> Option<Members<'a>> {
    match &node.value {
        Value::Object(members) => Some(members.iter().map(|(key, member)| (key.as_str(), member)).collect()),
        Value::Array(items) => {
            let by_id: Members =
                items.iter().map(|item| Some((item.get("id")?.text, item))).collect::<Option<_>>()?;
            (by_id.len() == items.len()).then_some(by_id)
        }
        Value::Scalar => None,
    }
}

/// The punctuation and white space with which one object or array was written.
pub(super) struct Layout<'a> {
    open: &'a str,
    separator: String,
    /// None for an array.
    colon: Option<&'static str>,
    close: &'a str,
}

impl<'a> Layout<'a> {
    /// None for a container that is empty, and so shows no layout.
    pub(super) fn of(node: &Node<'a>, members: &Members) -> Option<Self> {
        let (before, after) = members.first()?.1.surroundings(node.text);
        let inner = &node.text[1..node.text.len() - 1];
        let open = &node.text[..1 + inner.len() - inner.trim_start().len()];
        let is_spaced = before.ends_with(' ');
        let gap = match after.trim_start().strip_prefix(',') {
            Some(rest) => &rest[..rest.len() - rest.trim_start().len()],
            None if is_spaced && open.len() == 1 => " ",
            None => &open[1..],
        };
        Some(Self {
            open,
            separator: format!(",{gap}"),
            colon: open.starts_with('{').then_some(if is_spaced { ": " } else { ":" }),
            close: &node.text[1 + inner.trim_end().len()..],
        })
    }

    pub(super) fn write(&self, members: Vec<(&str, String)>) -> String {
        if members.is_empty() {
            return [self.open.trim_end(), self.close.trim_start()].concat();
        }
        let spell = |(key, value): (&str, String)| match self.colon {
            Some(colon) => format!("{}{colon}{value}", serde_json::Value::from(key)),
            None => value,
        };
        [self.open, &members.into_iter().map(spell).collect::<Vec<_>>().join(&self.separator), self.close]
            .concat()
    }
}
