//! Cursors that are kept in memory.

use std::collections::BTreeMap;

use crate::api::{Cursor, CursorUpdate};

/// Each owner's cursors, by key.
#[derive(Clone, Default)]
pub(crate) struct CursorTable(BTreeMap<String, BTreeMap<String, Cursor>>);

impl CursorTable {
    pub(crate) fn of(&self, owner: &str) -> Vec<Cursor> {
        self.0.get(owner).map(|cursors| cursors.values().cloned().collect()).unwrap_or_default()
    }

    /// Whether the owner has ever had cursors here.
    pub(crate) fn has(&self, owner: &str) -> bool {
        self.0.contains_key(owner)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Cursor)> {
        self.0.iter().flat_map(|(owner, cursors)| cursors.values().map(|cursor| (owner.as_str(), cursor)))
    }

    pub(crate) fn assign(&mut self, owner: &str, cursors: Vec<Cursor>) {
        self.0.insert(
            owner.to_owned(),
            cursors.into_iter().map(|cursor| (cursor.key.clone(), cursor)).collect(),
        );
    }

    pub(crate) fn apply(&mut self, owner: &str, updates: &[CursorUpdate]) {
        if updates.is_empty() {
            return;
        }
        let cursors = self.0.entry(owner.to_owned()).or_default();
        for CursorUpdate { key, value } in updates {
            match value.clone() {
                Some(value) => {
                    cursors.insert(key.clone(), Cursor { key: key.clone(), value, suspect: false })
                }
                None => cursors.remove(key),
            };
        }
    }
}
