//! A keys file with fresh keys.

use serde::Serialize;

use crate::secret;

pub(in crate::cli) struct KeysFile {
    pub(in crate::cli) csv: String,
    pub(in crate::cli) keys: Vec<Key>,
}

#[derive(Serialize)]
pub(in crate::cli) struct Key {
    id: &'static str,
    pub(in crate::cli) key: String,
}

impl KeysFile {
    /// What the templates call it.
    pub(in crate::cli) const NAME: &str = "keys.csv";

    /// Each row is an id, and its cells of the further `columns`.
    pub(in crate::cli) fn new(columns: &str, rows: &[(&'static str, &str)]) -> anyhow::Result<Self> {
        let mut file = Self { csv: format!("id,key,{columns}\n"), keys: Vec::new() };
        for (id, cells) in rows {
            let key = secret::new_key()?;
            file.csv += &format!("{id},{key},{cells}\n");
            file.keys.push(Key { id, key });
        }
        Ok(file)
    }
}
