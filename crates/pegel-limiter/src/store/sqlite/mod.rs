//! SQLite behind the counters in memory. It also holds the records and the ledger.

mod backup;
mod counter_log;
mod file;
mod ledger;
mod records;
#[cfg(feature = "redis")]
mod transfer;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

pub use backup::backup;
use counter_log::CounterLog;
use pegel_core::{Secret, Timestamp};
use rusqlite::Connection;
use tokio::sync::oneshot;
#[cfg(feature = "redis")]
pub(super) use transfer::Transfer;
use writer::{Job, Queue, Shared, Writer};

use super::memory::{Changes, Counters};
use super::{LedgerChange, random_secret};
use crate::clock::{SLOWEST_COMMIT, in_time};
use crate::directory::Directory;
use crate::meters::{Binding, Meters};
use crate::{Clock, Error, Expect, LedgerEntry, LedgerQuery, Listing, Record};

pub(super) struct Archive {
    shared: Arc<Shared>,
    directory: Arc<Directory>,
    thread: Option<JoinHandle<()>>,
}

impl Archive {
    /// Fills `counters` and `directory` from the file.
    pub(super) fn open(
        path: Option<&Path>,
        counters: &Arc<Counters>,
        directory: &Arc<Directory>,
        clock: &Clock,
    ) -> Result<(Option<Self>, Meters, Secret), Error> {
        let (connection, lock) = match path {
            Some(path) => file::open(path).map(|(connection, lock)| (connection, Some(lock)))?,
            None => (file::open_in_memory()?, None),
        };
        let failed = |error| file::unreadable(path.unwrap_or(Path::new("memory")), error);
        let secret = match file::setting(&connection, "secret").map_err(failed)? {
            Some(secret) => secret,
            None => random_secret().and_then(|new| {
                file::set_setting(&connection, "secret", &new).map(|()| new).map_err(failed)
            })?,
        };
        let meters = file::setting(&connection, "meters").map_err(failed)?.unwrap_or_default();
        records::load(&connection, directory, clock.now()).map_err(failed)?;
        let shared = Arc::new(Shared::default());
        let writer = Writer {
            log: path.map(|_| CounterLog::replay(&connection, counters)).transpose().map_err(failed)?,
            connection,
            shared: Arc::clone(&shared),
            counters: Arc::clone(counters),
            directory: Arc::clone(directory),
            clock: clock.clone(),
            state: writer::Progress::default(),
        };
        let thread = std::thread::Builder::new().name("pegel-store".into()).spawn(move || {
            writer.run();
            drop(lock);
        });
        let thread = Some(thread.map_err(Error::unavailable)?);
        Ok((Some(Self { shared, directory: Arc::clone(directory), thread }), meters, secret))
    }

    /// Stores `meters` if they have changed, and lets expiry follow the new policy.
    pub(super) async fn bind(&self, meters: Option<&Meters>, binding: &Arc<Binding>) -> Result<(), Error> {
        if let Some(meters) = meters.cloned() {
            self.run(move |connection| file::set_setting(connection, "meters", &meters), |_| {}).await?;
        }
        self.shared.queue.lock().binding = Some(Arc::clone(binding));
        Ok(())
    }

    /// Queues counters of money with their ledger entry. If `is_awaited`, it commits at once and says when it has.
    pub(super) fn append(
        &self,
        money: &Changes,
        entry: Option<LedgerChange>,
        is_awaited: bool,
    ) -> Option<oneshot::Receiver<Result<(), Error>>> {
        let (sender, receiver) = is_awaited.then(oneshot::channel).unzip();
        self.enqueue(is_awaited, |queue| {
            queue.batch.money.append(money);
            // During a fault no new money is taken, so only entries without money could pile up.
            queue.batch.ledger.extend(entry.filter(|_| queue.fault.is_none() || !money.is_empty()));
            queue.batch.waiters.extend(sender);
        });
        receiver
    }

    pub(super) async fn flush(&self) -> Result<(), Error> {
        // The first round may be the one that ends a fault, and such a round takes no new counters.
        for _ in 0..2 {
            self.shared.queue.lock().wants_round = true;
            self.run(|_| Ok(()), |()| {}).await?;
        }
        Ok(())
    }

    pub(super) fn fault(&self) -> Option<Error> {
        let queue = self.shared.queue.lock();
        queue
            .fault
            .clone()
            .or_else(|| is_stuck(&queue).then(|| Error::unavailable("the disk does not keep up")))
    }

    pub(super) async fn ledger(&self, query: LedgerQuery) -> Result<Vec<LedgerEntry>, Error> {
        self.run(move |connection| ledger::read(connection, &query), |_| {}).await
    }

    pub(super) async fn get(
        &self,
        table: &'static str,
        key: &str,
        now: Timestamp,
    ) -> Result<Option<Record>, Error> {
        let key = key.to_owned();
        self.run(move |connection| records::get(connection, table, &key, now), |_| {}).await
    }

    pub(super) async fn list(
        &self,
        table: &'static str,
        listing: Listing,
        now: Timestamp,
    ) -> Result<Vec<Record>, Error> {
        self.run(move |connection| records::list(connection, table, &listing, now), |_| {}).await
    }

    pub(super) async fn put(
        &self,
        table: &'static str,
        record: Record,
        expect: Expect,
        now: Timestamp,
    ) -> Result<bool, Error> {
        let directory = Arc::clone(&self.directory);
        let put = move |connection: &Connection| {
            Ok(records::put(connection, table, &record, expect, now)?.then_some(record))
        };
        let mirror = move |put: &Option<Record>| {
            put.iter().for_each(|record| directory.apply(table, &record.key, Some(&record.value)))
        };
        Ok(self.run(put, mirror).await?.is_some())
    }

    pub(super) async fn delete(
        &self,
        table: &'static str,
        key: &str,
        expect: Expect,
        now: Timestamp,
    ) -> Result<bool, Error> {
        let (directory, key) = (Arc::clone(&self.directory), key.to_owned());
        let delete = move |connection: &Connection| {
            Ok(records::delete(connection, table, &key, expect, now)?.then_some(key))
        };
        let mirror =
            move |deleted: &Option<String>| deleted.iter().for_each(|key| directory.apply(table, key, None));
        Ok(self.run(delete, mirror).await?.is_some())
    }

    /// Runs `work` in the next transaction. `committed` runs on the writer, so it sees results in their order.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
        committed: impl FnOnce(&T) + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, outcome) = oneshot::channel();
        let call = Box::new(Call { work: Some(work), result: None, committed, reply });
        self.enqueue(true, |queue| {
            if !is_stuck(queue) {
                queue.batch.jobs.push(call);
            }
        });
        in_time(outcome).await
    }

    fn enqueue(&self, is_urgent: bool, add: impl FnOnce(&mut Queue)) {
        let mut queue = self.shared.queue.lock();
        let is_news = queue.batch.is_empty() || (is_urgent && !queue.is_urgent);
        add(&mut queue);
        queue.is_urgent |= is_urgent;
        drop(queue);
        if is_news {
            self.shared.arrived.notify_one();
        }
    }
}

fn is_stuck(queue: &Queue) -> bool {
    queue.busy_since.is_some_and(|since| since.elapsed() > SLOWEST_COMMIT)
}

/// Writes out what is left, so that a clean stop forgets nothing.
impl Drop for Archive {
    fn drop(&mut self) {
        self.enqueue(true, |queue| queue.is_closing = true);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Call<W, T, C> {
    work: Option<W>,
    result: Option<T>,
    committed: C,
    reply: oneshot::Sender<Result<T, Error>>,
}

impl<W, T, C> Job for Call<W, T, C>
where
    W: FnOnce(&Connection) -> rusqlite::Result<T> + Send,
    T: Send,
    C: FnOnce(&T) + Send,
{
    fn run(&mut self, connection: &Connection) -> rusqlite::Result<()> {
        self.result = self.work.take().map(|work| work(connection)).transpose()?;
        Ok(())
    }

    fn finish(self: Box<Self>, commit: Result<(), Error>) {
        let Self { result, committed, reply, .. } = *self;
        if let Some(outcome) = commit.map(|()| result).transpose() {
            _ = reply.send(outcome.inspect(committed));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_call_that_hangs_on_the_disk_fails() {
        let (archive, ..) = Archive::open(None, &Arc::default(), &Arc::default(), &Clock::system()).unwrap();
        let archive = archive.unwrap();
        let (_disk, hanging) = std::sync::mpsc::channel::<()>();
        let outcome = archive.run(move |_| Ok(hanging.recv().is_ok()), |_| {}).await;
        assert!(outcome.unwrap_err().to_string().contains("does not keep up"));
    }
}
