//! Whether a server's configuration keeps what Pegel gives it.

use crate::Error;

/// A primary's reply to `INFO`.
pub(super) struct Info(pub(super) String);

impl Info {
    fn field(&self, name: &str) -> &str {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or_default()
    }

    pub(super) fn check(&self, is_cluster: bool) -> Result<(), Error> {
        let (version, eviction) = (self.field("redis_version"), self.field("maxmemory_policy"));
        let why = if version
            .split('.')
            .next()
            .and_then(|major| major.parse().ok())
            .is_some_and(|major: u32| major < 7)
        {
            format!("it is Redis {version}, and Pegel needs 7.0 or later")
        } else if self.field("cluster_enabled") == "1" && !is_cluster {
            "it is a node of a Cluster; start the URL with redis+cluster://".into()
        } else if [self.field("redis_mode"), self.field("server_mode")].contains(&"sentinel") {
            "it is a sentinel; start the URL with redis+sentinel://".into()
        } else if self.field("role") == "slave" {
            "it is a replica; name its primary, or use redis+sentinel://".into()
        } else if !["noeviction", ""].contains(&eviction) {
            format!(
                "its `maxmemory-policy` is `{eviction}`, which silently drops counters; set it to `noeviction`"
            )
        } else {
            return Ok(());
        };
        Err(Error::Unsuitable(why))
    }

    pub(super) fn is_full(&self) -> bool {
        let [used, most] = ["used_memory", "maxmemory"].map(|name| self.field(name).parse().unwrap_or(0_u64));
        most > 0 && used >= most
    }

    /// Snapshots do not count: a restart forgets the minutes since the last one.
    pub(super) fn is_persistent(&self) -> bool {
        self.field("aof_enabled") == "1" || !["0", ""].contains(&self.field("connected_slaves"))
    }

    /// A replica that has stopped answering is not waited for.
    pub(super) fn has_live_replica(&self) -> bool {
        let mut replicas =
            self.0.lines().filter(|line| line.starts_with("slave") && line.contains("state=online"));
        replicas.any(|replica| replica.split(',').any(|part| ["lag=0", "lag=1"].contains(&part)))
    }
}
