//! Keeps a node's keys and overrides up to date, from the store's log of changes to them.

use hashbrown::HashSet;
use redis::cmd;

use super::Shared;
use super::names::CHANGES;
use super::records::name;
use crate::directory::Directory;
use crate::{Error, Listing};

const TOKEN: usize = 8;

/// A random token and a record's name, with its number in the log.
type Change = (Vec<u8>, u64);

#[derive(Default)]
pub(super) struct Mirror {
    /// The latest change that the directory has. `None` while the log is empty.
    latest: Option<Change>,
    /// The records in the directory.
    names: HashSet<String>,
}

impl Shared {
    pub(super) async fn update_directory(&self) -> Result<(), Error> {
        let (mut mirror, lane) = (self.mirror.lock().await, &self.lanes[0]);
        let from = mirror.latest.as_ref().map_or(0, |(_, number)| *number);
        let command =
            cmd("ZRANGEBYSCORE").arg(lane.names.key(CHANGES)).arg(from).arg("+inf").arg("WITHSCORES").take();
        let mut changes: Vec<Change> = self.read(lane, command).await?;
        // The log has been trimmed past this node's place, or a failover has replaced its end.
        if changes.first() != mirror.latest.as_ref() {
            self.read_directory(&mut mirror).await?;
        } else {
            let names =
                changes.iter().skip(1).filter_map(|(change, _)| str::from_utf8(change.get(TOKEN..)?).ok());
            let names: Vec<String> = names.map(Into::into).collect();
            for (name, record) in names.iter().zip(self.records(lane, &names, self.clock.now()).await?) {
                self.reflect(&mut mirror, name, record.as_ref().map(|record| &record.value[..]));
            }
        }
        mirror.latest = changes.pop();
        Ok(())
    }

    async fn read_directory(&self, mirror: &mut Mirror) -> Result<(), Error> {
        let mut gone = mirror.names.clone();
        for table in Directory::TABLES {
            for record in self
                .list(table, &Listing { limit: usize::MAX, ..Listing::default() }, self.clock.now())
                .await?
            {
                let name = name(table, &record.key);
                self.reflect(mirror, &name, Some(&record.value));
                gone.remove(&name);
            }
        }
        gone.iter().for_each(|name| self.reflect(mirror, name, None));
        Ok(())
    }

    fn reflect(&self, mirror: &mut Mirror, name: &str, value: Option<&[u8]>) {
        let Some((table, key)) = name.split_once('\0') else { return };
        self.directory.apply(table, key, value);
        if value.is_some() {
            mirror.names.insert(name.into());
        } else {
            mirror.names.remove(name);
        }
    }
}
