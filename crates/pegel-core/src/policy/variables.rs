//! `${NAME}` in a policy's strings.

use toml::de::{DeTable, DeValue};

use super::{Problem, Surroundings};

/// Replaces each `${NAME}` with the variable's value, which stays text. `$${` stands for a plain `${`.
pub(super) fn expand(table: &mut DeTable<'_>, surroundings: &dyn Surroundings) -> Vec<Problem> {
    let mut expander = Expander { surroundings, path: Vec::new(), problems: Vec::new() };
    expander.table(table);
    expander.problems
}

struct Expander<'a> {
    surroundings: &'a dyn Surroundings,
    path: Vec<String>,
    problems: Vec<Problem>,
}

impl Expander<'_> {
    fn table(&mut self, table: &mut DeTable<'_>) {
        for (key, value) in table.iter_mut() {
            self.value(key.get_ref().to_string(), value.get_mut());
        }
    }

    fn value(&mut self, step: String, value: &mut DeValue<'_>) {
        self.path.push(step);
        match value {
            DeValue::Table(table) => self.table(table),
            DeValue::Array(list) => {
                for (index, item) in list.iter_mut().enumerate() {
                    self.value(index.to_string(), item.get_mut());
                }
            }
            DeValue::String(text) if text.contains("${") => match self.text(text) {
                Ok(expanded) => *text = expanded.into(),
                Err(message) => {
                    let path: Vec<&str> = self.path.iter().map(String::as_str).collect();
                    self.problems.push(Problem::at(&path, message));
                }
            },
            _ => {}
        }
        self.path.pop();
    }

    fn text(&self, mut rest: &str) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            expanded.push_str(before);
            if before.ends_with('$') {
                expanded.push('{');
                rest = after;
                continue;
            }
            let is_name =
                |name: &str| !name.is_empty() && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
            let (name, after) = after
                .split_once('}')
                .filter(|(name, _)| is_name(name))
                .ok_or("write a variable as `${NAME}`, or a plain `${` as `$${`")?;
            let value = self.surroundings.variable(name).filter(|value| !value.is_empty());
            expanded.push_str(
                &value.ok_or_else(|| format!("the environment variable {name} is not set, or empty"))?,
            );
            rest = after;
        }
        Ok(expanded + rest)
    }
}
