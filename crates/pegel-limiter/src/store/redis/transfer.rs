//! Redis as the source or the target of a migration.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use hashbrown::{HashMap, HashSet};
use pegel_core::policy::RedisUrl;
use pegel_core::{Secret, Timestamp};
use redis::cmd;

use super::lane::Lane;
use super::names::{CENSUS, NODE, OCCUPIED, RECORD_ORDER, SETTINGS};
use super::settings::Settings;
use super::{Purpose, Redis, ledger, wire};
use crate::meters::{MeterId, Meters};
use crate::store::migration::Usage;
use crate::{Clock, Error, Expect, LedgerEntry, LedgerQuery, Record};

const SET_EACH: &str = "for index, key in ipairs(KEYS) do
    redis.call('SET', key, ARGV[2 * index - 1], 'EX', ARGV[2 * index])
end";
/// Which counters hold money is not known here, so all outlive their usage as long as those do.
const GRACE_S: u64 = 32 * 86_400;
/// A running node calls the script several times in this time.
const SILENCE: Duration = Duration::from_secs(1);

/// The keys in which nodes note their calls, each with the number of the latest.
type Calls = HashSet<(String, Vec<u8>)>;

pub(in crate::store) struct Transfer {
    redis: Redis,
    /// The partition whose keys are being read, and the cursor of its `SCAN`, which may give a key twice.
    scan: (usize, u64),
    scanned: HashSet<Vec<u8>>,
    /// The partition whose records are being read, and where its next page starts.
    records: (usize, String),
    /// What the source's nodes had done before the copy began.
    calls: Calls,
    /// By partition, meter and expiry.
    census: HashMap<(usize, MeterId, u32), u32>,
}

impl Transfer {
    fn new(redis: Redis) -> Self {
        let (scanned, calls, census) = Default::default();
        Self { redis, scan: (0, 0), scanned, records: (0, "-".into()), calls, census }
    }

    pub(in crate::store) async fn open(
        url: &RedisUrl,
        clock: &Clock,
    ) -> Result<(Self, Secret, Meters), Error> {
        let redis = Redis::open_for(Purpose::Source, url, clock, &Arc::default()).await?;
        let Settings { secret, meters, .. } = redis.settings.lock().clone();
        let mut source = Self::new(redis);
        source.calls = source.read_calls().await?;
        tokio::time::sleep(SILENCE).await;
        source.check_unused().await?;
        Ok((source, secret, meters))
    }

    pub(in crate::store) async fn create(
        url: &RedisUrl,
        secret: Secret,
        meters: Meters,
        clock: &Clock,
    ) -> Result<Self, Error> {
        let mut settings = Settings::new(secret, meters);
        settings.is_unfinished = true;
        let target =
            Self::new(Redis::open_for(Purpose::Target(settings), url, clock, &Arc::default()).await?);
        if target.redis.settings.lock().revision > 0 {
            target.clear().await?;
        }
        Ok(target)
    }

    /// Removes what an earlier try has copied, since the source may have dropped some of it.
    async fn clear(&self) -> Result<(), Error> {
        for lane in &self.redis.lanes {
            let (kept, mut cursor) = ([SETTINGS, NODE].map(|name| lane.names.key(name)), Some(0));
            while let Some(from) = cursor {
                let (next, mut keys) = self.scan(lane, "", from).await?;
                keys.retain(|key| !kept.iter().any(|start| key.starts_with(start.as_bytes())));
                if !keys.is_empty() {
                    self.redis.read::<()>(lane, cmd("UNLINK").arg(keys).take()).await?;
                }
                cursor = (next != 0).then_some(next);
            }
        }
        Ok(())
    }

    /// A page of the keys whose names begin with `start`, and the next cursor, which is 0 after the last.
    async fn scan(&self, lane: &Lane, start: &str, cursor: u64) -> Result<(u64, Vec<Vec<u8>>), Error> {
        let pattern = lane.names.key(start) + "*";
        self.redis
            .read(lane, cmd("SCAN").arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(2_000).take())
            .await
    }

    pub(in crate::store) async fn read_usage(&mut self) -> Result<Option<Vec<Usage>>, Error> {
        let (partition, cursor) = self.scan;
        let Some(lane) = self.redis.lanes.get(partition) else { return Ok(None) };
        let (next, mut keys) = self.scan(lane, "", cursor).await?;
        self.scan = (partition + usize::from(next == 0), next);
        keys.retain(|key| self.scanned.insert(key.clone()));
        let subjects: Vec<_> = keys.iter().filter_map(|key| lane.names.subject_in(key)).collect();
        let cells = self.redis.cells(lane, &subjects).await?.into_iter();
        let counters = cells
            .map(|cells| cells.into_iter().map(|cell| (cell.meter, cell.expires_s, cell.counter)).collect());
        Ok(Some(subjects.into_iter().zip(counters).collect()))
    }

    pub(in crate::store) async fn write_usage(&mut self, mut page: Vec<Usage>) -> Result<(), Error> {
        let (redis, now) = (&self.redis, self.redis.now());
        page.sort_unstable_by_key(|(subject, _)| redis.partition_of(*subject));
        let partitions =
            page.chunk_by(|(one, _), (other, _)| redis.partition_of(*one) == redis.partition_of(*other));
        for usages in partitions.flat_map(|usages| usages.chunks(500)) {
            let partition = redis.partition_of(usages[0].0);
            let (lane, mut command) =
                (&redis.lanes[partition], cmd("EVAL").arg(SET_EACH).arg(usages.len()).take());
            usages.iter().for_each(|(subject, _)| _ = command.arg(&lane.names.subject(*subject)[..]));
            for (subject, counters) in usages {
                let (mut bytes, mut latest_s) = (Vec::new(), 0);
                for (meter, expires_s, counter) in counters {
                    let start = bytes.len();
                    bytes.extend([&[0][..], &meter.to_le_bytes(), &expires_s.to_le_bytes()].concat());
                    bytes[start] = counter.pack(&mut bytes);
                    // Other kinds expire at all sorts of times. They enter the census when they are next charged.
                    if counter.counts_by_period() {
                        *self.census.entry((partition, *meter, *expires_s)).or_default() += 1;
                    }
                    if counter.locked_until(now).is_some() || !counter.holders(now).is_empty() {
                        let member = [&meter.to_le_bytes()[..], &lane.names.subject(*subject)].concat();
                        let command =
                            cmd("ZADD").arg(lane.names.key(OCCUPIED)).arg(expires_s).arg(member).take();
                        redis.read::<()>(lane, command).await?;
                    }
                    latest_s = latest_s.max(u64::from(*expires_s));
                }
                command.arg(bytes).arg(latest_s.saturating_sub(now.seconds()) + GRACE_S);
            }
            redis.read::<()>(lane, command).await?;
        }
        Ok(())
    }

    pub(in crate::store) async fn read_records(
        &mut self,
        now: Timestamp,
    ) -> Result<Option<Vec<(String, Record)>>, Error> {
        let (partition, from) = &self.records;
        let Some(lane) = self.redis.lanes.get(*partition) else { return Ok(None) };
        let command = cmd("ZRANGEBYLEX")
            .arg(lane.names.key(RECORD_ORDER))
            .arg(from)
            .arg(&["+", "LIMIT", "0", "100"])
            .take();
        let names: Vec<String> = self.redis.read(lane, command).await?;
        self.records =
            names.last().map_or((partition + 1, "-".into()), |last| (*partition, format!("({last}")));
        let records = names.iter().zip(self.redis.records(lane, &names, now).await?);
        Ok(Some(
            records.filter_map(|(name, record)| Some((name.split_once('\0')?.0.into(), record?))).collect(),
        ))
    }

    pub(in crate::store) async fn write_records(&mut self, page: &[(String, Record)]) -> Result<(), Error> {
        let now = self.redis.clock.now();
        try_join_all(page.iter().map(|(table, record)| self.redis.put(table, record, Expect::Any, now)))
            .await
            .map(drop)
    }

    pub(in crate::store) async fn read_ledger(
        &mut self,
        query: LedgerQuery,
    ) -> Result<Vec<LedgerEntry>, Error> {
        self.redis.ledger(query).await
    }

    pub(in crate::store) async fn write_ledger(&mut self, page: Vec<LedgerEntry>) -> Result<(), Error> {
        self.redis.require_persistence("the ledger").await?;
        let writes = page.iter().map(|entry| {
            let body = wire::ledger_entry(&ledger::member(entry, &self.redis.secret));
            self.redis.lanes[self.redis.partition_at(entry.id)].command(body, None, false)
        });
        try_join_all(writes).await.map(drop)
    }

    async fn read_calls(&self) -> Result<Calls, Error> {
        // Every node calls every partition when it starts and while it runs, so the first knows them all.
        let (first, mut nodes, mut cursor) = (&self.redis.lanes[0], Vec::new(), Some(0));
        let start = first.names.key("").len();
        while let Some(from) = cursor {
            let (next, keys) = self.scan(first, NODE, from).await?;
            nodes.extend(keys.iter().filter_map(|key| String::from_utf8(key.get(start..)?.into()).ok()));
            cursor = (next != 0).then_some(next);
        }
        let mut calls = Calls::new();
        for lane in &self.redis.lanes {
            let keys = nodes.iter().map(|node| lane.names.key(node));
            let numbers = keys
                .clone()
                .map(|key| self.redis.read::<Vec<u8>>(lane, cmd("GETRANGE").arg(key).arg(0).arg(7).take()));
            let numbers = try_join_all(numbers).await?;
            calls.extend(keys.zip(numbers).filter(|(_, number)| !number.is_empty()));
        }
        Ok(calls)
    }

    /// What a node has added since the source was opened would be left behind, even if it has stopped by now.
    pub(in crate::store) async fn check_unused(&self) -> Result<(), Error> {
        if !self.read_calls().await?.is_subset(&self.calls) {
            return Err(Error::Unsuitable(format!(
                "a gateway has used {} since the migration began; stop it, and migrate again",
                self.redis.link.url()
            )));
        }
        Ok(())
    }

    pub(in crate::store) async fn complete(self) -> Result<(), Error> {
        let (redis, now_s) = (&self.redis, self.redis.now().seconds());
        for (partition, lane) in redis.lanes.iter().enumerate() {
            let own = self
                .census
                .iter()
                .filter(|((own, _, expires_s), _)| *own == partition && u64::from(*expires_s) > now_s);
            let counts: Vec<_> =
                own.map(|(&(_, meter, expires_s), &count)| [meter.into(), expires_s, count]).collect();
            if let Some(latest_s) = counts.iter().map(|[_, expires_s, _]| u64::from(*expires_s)).max() {
                let bytes: Vec<u8> = counts.iter().flatten().flat_map(|field| field.to_le_bytes()).collect();
                let command = cmd("SET")
                    .arg(lane.names.key(CENSUS))
                    .arg(bytes)
                    .arg("EX")
                    .arg(latest_s - now_s + 60)
                    .take();
                redis.read::<()>(lane, command).await?;
            }
        }
        let mut settings = redis.settings.lock().clone();
        (settings.is_unfinished, settings.revision) = (false, settings.revision + 1);
        settings.reconcile(&redis.link, &redis.lanes[0].names).await.map(drop)
    }
}
