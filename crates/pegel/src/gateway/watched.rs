//! The files that a policy was read from, and whether they have changed since.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use pegel_core::policy::Surroundings;
use pegel_limiter::Machine;

/// Files are polled: notifications miss a swapped link, a bind mount and a network file system.
const PERIOD: Duration = Duration::from_millis(250);

/// Tells one version of a file from another, wherever links lead. `None` if there is no such file.
type Stamp = Option<([u64; 3], [i64; 2])>;

fn stamp(path: &Path) -> Stamp {
    let file = path.metadata().ok()?;
    Some(([file.dev(), file.ino(), file.size()], [file.ctime(), file.ctime_nsec()]))
}

/// Notes each file that is read through it, even if the file is missing or the policy turns out invalid.
#[derive(Default)]
pub(super) struct Watched(Mutex<Vec<(PathBuf, Stamp)>>);

impl Surroundings for Watched {
    fn variable(&self, name: &str) -> Option<String> {
        Machine.variable(name)
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        Machine.read(self.note(path))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn io::Read>> {
        Machine.open(self.note(path))
    }
}

impl Watched {
    /// Comes before the read, so that a change during it is seen.
    fn note<'p>(&self, path: &'p Path) -> &'p Path {
        self.0.lock().push((path.to_owned(), stamp(path)));
        path
    }

    /// Waits until a change has come to rest, since half a file can be a valid policy with fewer limits.
    pub(super) async fn change(&self) {
        let (paths, read): (Vec<PathBuf>, Vec<Stamp>) = self.0.lock().iter().cloned().unzip();
        let mut before = read.clone();
        loop {
            tokio::time::sleep(PERIOD).await;
            let now: Vec<Stamp> = paths.iter().map(|path| stamp(path)).collect();
            if now == before && now != read {
                return;
            }
            before = now;
        }
    }
}
