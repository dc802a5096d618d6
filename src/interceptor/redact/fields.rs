//! The names in `fields`.

use crate::config::Value;

/// Each is the end of a path: keys, each after a dot.
#[derive(Default)]
pub(super) struct Fields(Vec<Vec<u8>>);

impl Value for Fields {
    fn parse(text: &str) -> Result<Self, String> {
        let field = |name: &str| {
            let path = name.strip_prefix("$.").unwrap_or(name);
            if path.contains(['*', '[', '{', '"', '\'', ';', '#']) || path.split('.').any(str::is_empty) {
                return Err(format!(
                    "`{name}` is not a name such as `password` or `user.ssn`; arrays need no index"
                ));
            }
            Ok(format!(".{path}").into_bytes())
        };
        let names =
            text.split(|next: char| next.is_whitespace() || next == ',').filter(|name| !name.is_empty());
        let fields: Vec<_> = names.map(field).collect::<Result<_, _>>()?;
        if fields.is_empty() { Err("names no field".into()) } else { Ok(Self(fields)) }
    }
}

impl Fields {
    pub fn has(&self, path: &[u8]) -> bool {
        let ends = |field: &Vec<u8>| {
            path.len().checked_sub(field.len()).is_some_and(|at| path[at..].eq_ignore_ascii_case(field))
        };
        self.0.iter().any(ends)
    }
}
