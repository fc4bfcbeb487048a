//! The URL of a Redis or Valkey store. No message quotes a part of it that could be a password.

use std::fmt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use crate::Span;

pub(super) const SCHEMES: [&str; 6] =
    ["redis", "rediss", "redis+sentinel", "rediss+sentinel", "redis+cluster", "rediss+cluster"];
const OPTIONS: &str = "prefix, timeout, volatile, ca, cert, key, sentinel_user and sentinel_password";

/// Where a Redis store is, and how it is used.
#[derive(Clone, PartialEq, Eq)]
pub struct RedisUrl {
    /// What `hosts` are.
    pub topology: Topology,
    /// Names or addresses, with their ports.
    pub hosts: Vec<(String, u16)>,
    /// The number of the database.
    pub database: u32,
    /// For the servers that hold the data.
    pub login: Login,
    /// For the sentinels.
    pub sentinel_login: Login,
    /// Whether all connections use TLS.
    pub has_tls: bool,
    /// The PEM file of the authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// The PEM file of a client certificate.
    pub cert: Option<PathBuf>,
    /// The PEM file of its key.
    pub key: Option<PathBuf>,
    /// The start of every key.
    pub prefix: String,
    /// The deadline of a call.
    pub timeout: Span,
    /// The operator accepts that a restart of the store loses money, keys and idempotency records.
    pub is_volatile: bool,
}

/// The ways to run Redis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    /// One primary.
    Single,
    /// Sentinels that know the primary of this name.
    Sentinel(String),
    /// Some nodes of a Cluster.
    Cluster,
}

/// What a server is told in `AUTH`.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Login {
    /// An ACL user.
    pub user: Option<String>,
    /// The password.
    pub password: Option<String>,
}

impl RedisUrl {
    /// Reads what follows `scheme://`, for one of [`SCHEMES`].
    pub(super) fn parse(scheme: &str, rest: &str, folder: &Path) -> Result<Self, String> {
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
        let mut path = rest.trim_end_matches('/').split('/');
        let hosts = path.next().unwrap_or_default();
        let (topology, port) = match scheme.split_once('+') {
            None => (Topology::Single, 6379),
            Some((_, "cluster")) => (Topology::Cluster, 6379),
            Some(_) => {
                let why = "the primary's name is missing: write redis+sentinel://HOST:26379,HOST:26379/NAME";
                (Topology::Sentinel(decoded(path.next().ok_or(why)?)?), 26379)
            }
        };
        let database = match (path.next().map_or(Ok(0), str::parse), path.next()) {
            (Ok(1..), _) if topology == Topology::Cluster => Err("a Cluster has only database 0")?,
            (Ok(number), None) => number,
            _ => Err("the URL's path is the number of a database, such as /0")?,
        };
        let hosts: Vec<_> =
            hosts.split(',').map(|host| host_and_port(host, port)).collect::<Result<_, _>>()?;
        if hosts.len() > 1 && topology == Topology::Single {
            return Err("several hosts need redis+sentinel:// or redis+cluster://".into());
        }
        let (user, password) = match login.split_once(':') {
            None if !login.is_empty() => Err("write USER:PASSWORD or :PASSWORD before the @")?,
            parts => parts.unwrap_or_default(),
        };
        let given = |text: &str| (!text.is_empty()).then(|| decoded(text)).transpose();
        let mut url = Self {
            topology,
            hosts,
            database,
            login: Login { user: given(user)?, password: given(password)? },
            sentinel_login: Login::default(),
            has_tls: scheme.starts_with("rediss"),
            ca: None,
            cert: None,
            key: None,
            prefix: "pegel".into(),
            timeout: Span::from_micros(500_000),
            is_volatile: false,
        };
        for option in options.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            url.set(&name.to_lowercase(), decoded(value)?, folder)?;
        }
        if url.cert.is_some() != url.key.is_some() {
            return Err("a client certificate needs both `cert` and `key`".into());
        }
        Ok(url)
    }

    fn set(&mut self, option: &str, value: String, folder: &Path) -> Result<(), String> {
        let is_prefix_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
        match option {
            "prefix" if (1..=64).contains(&value.len()) && value.bytes().all(is_prefix_byte) => {
                self.prefix = value
            }
            "prefix" => Err("`prefix` has 1 to 64 letters, digits, `-`, `_`, `.` or `:`")?,
            "timeout" => {
                let timeout = value.parse().ok().filter(|&timeout| timeout > Span::ZERO);
                self.timeout = timeout.ok_or("`timeout` is a duration above 0, such as 500ms")?;
            }
            "volatile" => {
                self.is_volatile = value.to_lowercase().parse().map_err(|_| "`volatile` is true or false")?
            }
            "ca" | "cert" | "key" if !self.has_tls => {
                Err(format!("`{option}` needs TLS: start the URL with rediss"))?
            }
            "ca" => self.ca = Some(folder.join(value)),
            "cert" => self.cert = Some(folder.join(value)),
            "key" => self.key = Some(folder.join(value)),
            "sentinel_user" | "sentinel_password" if !matches!(self.topology, Topology::Sentinel(_)) => {
                Err(format!("`{option}` goes with redis+sentinel://"))?;
            }
            "sentinel_user" => self.sentinel_login.user = Some(value),
            "sentinel_password" => self.sentinel_login.password = Some(value),
            _ => Err(format!("the URL has an unknown option; there are {OPTIONS}"))?,
        }
        Ok(())
    }
}

fn decoded(text: &str) -> Result<String, &'static str> {
    percent_decode_str(text).decode_utf8().map(Into::into).map_err(|_| "a %-escape in the URL is not UTF-8")
}

fn host_and_port(text: &str, default_port: u16) -> Result<(String, u16), &'static str> {
    let (host, port) = match text.trim().rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok()),
        None => (text.trim(), Some(default_port)),
    };
    let host = host
        .strip_prefix('[')
        .map_or(Some(host).filter(|host| !host.contains(':')), |host| host.strip_suffix(']'));
    let why = "write each host as NAME, NAME:PORT or [IPV6]:PORT";
    host.filter(|host| !host.is_empty()).map(Into::into).zip(port).ok_or(why)
}

/// Without credentials and options, but for a prefix of one's own.
impl fmt::Display for RedisUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (topology, name) = match &self.topology {
            Topology::Single => ("", String::new()),
            Topology::Sentinel(name) => ("+sentinel", format!("/{name}")),
            Topology::Cluster => ("+cluster", String::new()),
        };
        let hosts = self.hosts.iter().map(|(host, port)| {
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
        });
        let scheme = if self.has_tls { "rediss" } else { "redis" };
        write!(formatter, "{scheme}{topology}://{}{name}", hosts.collect::<Vec<_>>().join(","))?;
        if self.database != 0 {
            write!(formatter, "/{}", self.database)?;
        }
        if self.prefix != "pegel" {
            write!(formatter, "?prefix={}", self.prefix)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<RedisUrl, String> {
        let (scheme, rest) = text.split_once("://").unwrap();
        RedisUrl::parse(scheme, rest, Path::new("etc"))
    }

    #[test]
    fn every_part_is_read_and_no_password_is_shown() {
        let text = "rediss+sentinel://app:p@ss%2F?@a,[::1]:7/main/2?prefix=eu&ca=ca.pem&sentinel_password=s";
        let url = parse(text).unwrap();
        assert_eq!(url.to_string(), "rediss+sentinel://a:26379,[::1]:7/main/2?prefix=eu");
        assert_eq!((url.login.user.unwrap(), url.login.password.unwrap()), ("app".into(), "p@ss/?".into()));
        assert_eq!(
            (url.ca.unwrap(), url.sentinel_login.password.unwrap()),
            ("etc/ca.pem".into(), "s".into())
        );
        assert_eq!(parse("redis://:secret@[::1]/").unwrap().to_string(), "redis://[::1]:6379");
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            ("redis://", "each host"),
            ("redis://a:secret", "each host"),
            ("redis://a,b", "several hosts"),
            ("redis://secret@a", "USER:PASSWORD"),
            ("redis://a/main", "number of a database"),
            ("redis+cluster://a/1", "only database 0"),
            ("redis+sentinel://a", "primary's name"),
            ("redis://a?prefix={x}", "`prefix` has"),
            ("redis://a?timeout=0s", "above 0"),
            ("redis://a?ca=ca.pem", "needs TLS"),
            ("rediss://a?cert=a.pem", "both"),
            ("redis://a?secret", "unknown option"),
        ] {
            let why = parse(text).err().unwrap();
            assert!(why.contains(cause) && !why.contains("secret"), "{text}: {why}");
        }
    }
}
