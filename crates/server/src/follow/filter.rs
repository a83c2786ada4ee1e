//! `types`, matched against how a stored entry begins, so that filtering parses nothing.

use wakeline_protocol::{Error, Limits, Result, Types, check_id, json};

pub struct Filter(Vec<String>);

impl Filter {
    pub fn new(Types(types): &Types, limits: &Limits) -> Result<Self> {
        let beginning = |pattern: &String| {
            check_id(pattern)?;
            let stem = pattern.strip_suffix('*');
            let mut text = format!(r#"{{"eventType":{}"#, json::text(&stem.unwrap_or(pattern)));
            // Without its closing quote, it matches every type that begins so.
            text.truncate(text.len() - usize::from(stem.is_some()));
            Ok(text)
        };
        if !(1..=limits.filter_types).contains(&types.len()) {
            return Err(Error::invalid(format!("give 1 to {} event types", limits.filter_types)).at("types"));
        }
        types.iter().map(beginning).collect::<Result<_>>().map(Self).map_err(|error| error.at("types"))
    }

    pub fn matches(&self, line: &[u8]) -> bool {
        self.0.iter().any(|beginning| line.starts_with(beginning.as_bytes()))
    }
}
