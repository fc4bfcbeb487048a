//! What the sections of a policy share while they are checked and compiled.

use std::io;
use std::path::{Path, PathBuf};

use crate::Per;
use crate::limit::{Allowance, Limit, Rule, Unit};

/// Starts the names of Pegel's own limits.
pub(super) const GUARD_PREFIX: &str = "pegel.";

/// The world outside a policy file. This crate does no I/O of its own.
pub trait Surroundings {
    /// The value of an environment variable.
    fn variable(&self, name: &str) -> Option<String>;
    /// The bytes of a file.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    /// A file that is too large to keep in memory for nothing.
    fn open(&self, path: &Path) -> io::Result<Box<dyn io::Read>> {
        Ok(Box::new(io::Cursor::new(self.read(path)?)))
    }
}

/// No variables and no files: for a policy that stands alone.
impl Surroundings for () {
    fn variable(&self, _: &str) -> Option<String> {
        None
    }

    fn read(&self, _: &Path) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::NotFound.into())
    }
}

/// One thing that is wrong with a policy.
#[derive(Clone, Debug)]
pub struct Problem {
    /// The keys and list positions that lead to the value at fault, such as `["limits", "day", "per", "0"]`.
    pub path: Vec<String>,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
    pub(super) blames_key: bool,
}

impl Problem {
    /// A problem with the value at `path`.
    pub fn at(path: &[&str], message: impl Into<String>) -> Self {
        let path = path.iter().map(|&key| key.to_owned()).collect();
        Self { path, message: message.into(), help: None, blames_key: false }
    }

    /// Says what to do about it.
    pub fn help(&mut self, help: impl Into<String>) -> &mut Self {
        self.help = Some(help.into());
        self
    }

    /// Points at the last key of the path instead of its value.
    pub fn blame_key(&mut self) -> &mut Self {
        self.blames_key = true;
        self
    }

    /// Offers the known name that is closest to `found`, or else lists them.
    pub fn suggest<'k>(&mut self, found: &str, known: impl IntoIterator<Item = &'k str>) -> &mut Self {
        self.help = suggestion(found, known);
        self
    }
}

/// "did you mean …?" for the known name that is closest to `found`, or else a list of them.
pub fn suggestion<'k>(found: &str, known: impl IntoIterator<Item = &'k str>) -> Option<String> {
    let known: Vec<&str> = known.into_iter().collect();
    match closest(found, known.iter().copied()) {
        Some(name) => Some(format!("did you mean `{name}`?")),
        None => (!known.is_empty()).then(|| format!("choose from `{}`", known.join("`, `"))),
    }
}

/// The known name that `found` nearly spells.
pub fn closest<'k>(found: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    let found = found.to_lowercase();
    let distances = known.into_iter().map(|name| (strsim::osa_distance(&found, &name.to_lowercase()), name));
    distances.filter(|(distance, name)| *distance <= name.len().div_ceil(4)).min().map(|(_, name)| name)
}

/// Collects problems, so that one run reports them all, and reads the files that a policy names.
pub(crate) struct Context<'a> {
    surroundings: &'a dyn Surroundings,
    folder: &'a Path,
    pub(crate) problems: Vec<Problem>,
    pub(super) files: Vec<PathBuf>,
    pub(super) guards: Vec<(&'static str, Limit)>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(folder: &'a Path, surroundings: &'a dyn Surroundings) -> Self {
        Self { surroundings, folder, problems: Vec::new(), files: Vec::new(), guards: Vec::new() }
    }

    /// Records a problem with the value at `path`.
    pub(crate) fn problem(&mut self, path: &[&str], message: impl Into<String>) -> &mut Problem {
        self.problems.push_mut(Problem::at(path, message))
    }

    /// Adds a limit of Pegel's own to `guard`. It counts a request's `cost`, and only when that guard is asked.
    pub(crate) fn guard(
        &mut self,
        guard: &'static str,
        name: &str,
        per: Per,
        amount: u64,
        rule: Rule,
    ) -> &mut Limit {
        let allowance = Allowance { amount, burst: matches!(rule, Rule::Bucket(_)).then_some(amount) };
        let limit = Limit::new(&format!("{GUARD_PREFIX}{name}"), Unit::Requests, rule, allowance, per);
        &mut self.guards.push_mut((guard, limit)).1
    }

    /// Where a path in the policy leads: it is relative to the policy file.
    pub(crate) fn resolve(&self, file: &Path) -> PathBuf {
        self.folder.join(file)
    }

    /// Reads the file that the value at `path` names. A change to it reloads the policy.
    pub(crate) fn read(&mut self, path: &[&str], file: &Path) -> Option<Vec<u8>> {
        self.read_with(path, file, Surroundings::read)
    }

    /// The same, by any way of reading.
    pub(crate) fn read_with<T>(
        &mut self,
        path: &[&str],
        file: &Path,
        read: fn(&(dyn Surroundings + 'a), &Path) -> io::Result<T>,
    ) -> Option<T> {
        let file = self.resolve(file);
        let content = read(self.surroundings, &file)
            .map_err(|error| _ = self.problem(path, format!("cannot read {}: {error}", file.display())));
        self.files.push(file);
        content.ok()
    }
}
