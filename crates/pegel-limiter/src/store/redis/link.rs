//! The connection to a primary, to the primary that sentinels name, or to a Cluster.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::select_ok;
use pegel_core::policy::{Login, RedisUrl, Topology};
use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr};
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, Cmd, ConnectionAddr, ConnectionInfo, FromRedisValue,
    IntoConnectionInfo, RedisConnectionInfo, RedisResult, TlsCertificates, Value, cmd,
};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use super::names::Names;
use super::server::Info;
use crate::Error;

/// Handshakes take several round trips, and no request waits for one beyond its own deadline.
const CONNECTING: Duration = Duration::from_secs(2);
const BETWEEN_TRIES: Duration = Duration::from_millis(20);

type Host = (String, u16);

pub(super) struct Link {
    dialer: Dialer,
    /// One for each partition. They share a connection until some of them fail.
    ways: Box<[Way]>,
    reconnecting: Arc<tokio::sync::Mutex<()>>,
    runtime: Handle,
}

struct Way {
    connection: ArcSwap<Connection>,
    /// It is to get the next new connection.
    has_failed: AtomicBool,
}

enum Connection {
    Primary(MultiplexedConnection, Host),
    Cluster(ClusterConnection),
}

struct Dialer {
    url: RedisUrl,
    certificates: TlsCertificates,
}

impl Link {
    /// The link works on the runtime that opens it, whichever it is called from.
    pub(super) async fn open(url: RedisUrl) -> Result<Arc<Self>, Error> {
        // It fails if the program has chosen a provider already.
        _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let read = |path: &Path| {
            std::fs::read(path)
                .map_err(|error| Error::Unsuitable(format!("cannot read {}: {error}", path.display())))
        };
        let client_tls = match (&url.cert, &url.key) {
            (Some(cert), Some(key)) => {
                Some(ClientTlsConfig { client_cert: read(cert)?, client_key: read(key)? })
            }
            _ => None,
        };
        let certificates =
            TlsCertificates { client_tls, root_cert: url.ca.as_deref().map(read).transpose()? };
        let dialer = Dialer { url, certificates };
        let connection = dialer.connect().await;
        let connection =
            Arc::new(connection.map_err(|error| Error::unavailable(format!("{}: {error}", dialer.url)))?);
        let way = |_| Way { connection: Arc::clone(&connection).into(), has_failed: false.into() };
        let ways = Names::of_partitions(&dialer.url).map(way).collect();
        Ok(Arc::new(Self { dialer, ways, reconnecting: Arc::default(), runtime: Handle::current() }))
    }

    pub(super) fn url(&self) -> &RedisUrl {
        &self.dialer.url
    }

    /// Runs a command that is safe to repeat, on the primary of a partition.
    pub(super) async fn ask<T>(self: &Arc<Self>, names: &Names, command: Cmd) -> Result<T, Error>
    where
        T: FromRedisValue + Send + 'static,
    {
        let (link, names) = (Arc::clone(self), names.clone());
        let asking = async move { link.insist(&names, || link.send(&names, &command)).await };
        self.runtime.spawn(asking).await.map_err(Error::unavailable)?
    }

    pub(super) async fn has_live_replica(self: &Arc<Self>, names: &Names) -> Result<bool, Error> {
        Ok(Info(self.ask(names, cmd("INFO").arg("replication").take()).await?).has_live_replica())
    }

    /// Waits until a replica has all that was written on this connection.
    pub(super) async fn await_replica(self: &Arc<Self>, names: &Names) -> Result<(), Error> {
        let patience_ms = (self.url().timeout.micros() / 2_000).max(1);
        match self.ask(names, cmd("WAIT").arg(1).arg(patience_ms).take()).await? {
            0_u32 => Err(Error::unavailable("no replica has confirmed the write")),
            _ => Ok(()),
        }
    }

    /// Repeats a call, on a new connection if need be, until it succeeds or the deadline has passed.
    pub(super) async fn insist<T, F>(
        self: &Arc<Self>,
        names: &Names,
        call: impl Fn() -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let way = &self.ways[names.partition];
        let (mut used, mut cause) = (way.connection.load_full(), None);
        let trying = async {
            loop {
                match call().await {
                    Ok(value) => {
                        way.has_failed.store(false, Ordering::Relaxed);
                        return value;
                    }
                    Err(error) => cause = Some(error),
                }
                self.replace(names.partition, &used);
                sleep(BETWEEN_TRIES).await;
                used = way.connection.load_full();
            }
        };
        let deadline = self.url().timeout;
        timeout(deadline.into(), trying).await.map_err(|_| {
            self.replace(names.partition, &used);
            cause
                .map_or_else(|| Error::unavailable(format!("no reply within {deadline}")), Error::unavailable)
        })
    }

    /// One try, without a deadline.
    pub(super) async fn send<T: FromRedisValue>(&self, names: &Names, command: &Cmd) -> RedisResult<T> {
        let reply = match &*self.ways[names.partition].connection.load_full() {
            Connection::Primary(connection, _) => connection.clone().send_packed_command(command).await,
            Connection::Cluster(connection) => {
                let route =
                    SingleNodeRoutingInfo::SpecificNode(Route::with_key(names.key(""), SlotAddr::Master));
                connection.clone().route_command(command.clone(), RoutingInfo::SingleNode(route)).await
            }
        };
        Ok(T::from_redis_value(reply.and_then(Value::extract_error)?)?)
    }

    /// A demoted primary may take writes for seconds, and they are lost. So this does not wait for an error.
    pub(super) async fn follow_sentinels(self: &Arc<Self>) {
        let used = self.ways[0].connection.load_full();
        if let (Topology::Sentinel(name), Connection::Primary(_, host)) = (&self.url().topology, &*used)
            && self.dialer.primary_named(name).await.is_ok_and(|primary| primary != *host)
        {
            self.replace(0, &used);
        }
    }

    /// Connects anew in the background, for the partitions that have failed. The others stay where they are: a Cluster
    /// connection that was made while a primary hangs keeps looking for it, and holds up all its calls meanwhile.
    fn replace(self: &Arc<Self>, partition: usize, failed: &Arc<Connection>) {
        let way = &self.ways[partition];
        if !Arc::ptr_eq(failed, &way.connection.load()) {
            return;
        }
        way.has_failed.store(true, Ordering::Relaxed);
        let Ok(turn) = Arc::clone(&self.reconnecting).try_lock_owned() else { return };
        let link = Arc::clone(self);
        self.runtime.spawn(async move {
            match link.dialer.connect().await.map(Arc::new) {
                Ok(connection) => {
                    // This one moves even if a call has succeeded meanwhile, as calls on a demoted primary do.
                    link.ways[partition].has_failed.store(true, Ordering::Relaxed);
                    for way in link.ways.iter().filter(|way| way.has_failed.swap(false, Ordering::Relaxed)) {
                        way.connection.store(Arc::clone(&connection));
                    }
                }
                Err(error) => tracing::debug!(%error, "cannot connect to the store"),
            }
            sleep(5 * BETWEEN_TRIES).await;
            drop(turn);
        });
    }
}

impl Dialer {
    async fn connect(&self) -> RedisResult<Connection> {
        let host = match &self.url.topology {
            Topology::Single => self.url.hosts[0].clone(),
            Topology::Sentinel(name) => self.primary_named(name).await?,
            Topology::Cluster => return self.cluster().await.map(Connection::Cluster),
        };
        Ok(Connection::Primary(self.server(&host, &self.url.login, self.url.database).await?, host))
    }

    async fn cluster(&self) -> RedisResult<ClusterConnection> {
        let nodes = self.url.hosts.iter().map(|host| self.info(host, &self.url.login, 0));
        let mut builder = ClusterClient::builder(nodes.collect::<RedisResult<Vec<_>>>()?)
            .connection_timeout(CONNECTING)
            .response_timeout(CONNECTING.max(self.url.timeout.into()))
            .min_retry_wait(10)
            .max_retry_wait(50)
            .tcp_settings(TcpSettings::default().set_nodelay(true));
        if self.url.has_tls {
            builder = builder.certs(self.certificates.clone());
        }
        builder.build()?.get_async_connection().await
    }

    /// All sentinels are asked at once, and a later one is believed only if no earlier one answers in time.
    async fn primary_named(&self, name: &str) -> RedisResult<Host> {
        let answers = self.url.hosts.iter().zip(0..).map(|(sentinel, rank)| {
            Box::pin(async move {
                sleep(rank * 5 * BETWEEN_TRIES).await;
                let mut connection = self.server(sentinel, &self.url.sentinel_login, 0).await?;
                connection.set_response_timeout(CONNECTING);
                let primary: Option<Host> = cmd("SENTINEL")
                    .arg("get-master-addr-by-name")
                    .arg(name)
                    .query_async(&mut connection)
                    .await?;
                RedisResult::Ok(
                    primary
                        .ok_or((redis::ErrorKind::Client, "the sentinels know no primary of this name"))?,
                )
            })
        });
        Ok(select_ok(answers).await?.0)
    }

    async fn server(&self, host: &Host, login: &Login, database: u32) -> RedisResult<MultiplexedConnection> {
        let info = self.info(host, login, database)?;
        let client = match self.url.has_tls {
            true => Client::build_with_tls(info, self.certificates.clone())?,
            false => Client::open(info)?,
        };
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECTING.max(self.url.timeout.into())))
            .set_response_timeout(None);
        client.get_multiplexed_async_connection_with_config(&config).await
    }

    fn info(&self, (host, port): &Host, login: &Login, database: u32) -> RedisResult<ConnectionInfo> {
        let address = match self.url.has_tls {
            true => {
                ConnectionAddr::TcpTls { host: host.clone(), port: *port, insecure: false, tls_params: None }
            }
            false => ConnectionAddr::Tcp(host.clone(), *port),
        };
        let mut settings = RedisConnectionInfo::default().set_db(database.into()).set_skip_set_lib_name();
        if let Some(user) = &login.user {
            settings = settings.set_username(user);
        }
        if let Some(password) = &login.password {
            settings = settings.set_password(password);
        }
        let info = address.into_connection_info()?.set_redis_settings(settings);
        Ok(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)))
    }
}
