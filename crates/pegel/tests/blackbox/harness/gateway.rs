//! One running process of the program.

use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use super::{ADMIN_TOKEN, Call, Raw, Setup, Value, eventually, in_time, json};

/// A running `pegel serve`, killed when dropped. It has the methods of its [`Setup`] too.
pub struct Gateway {
    setup: Setup,
    child: Child,
    pid: u32,
    stdout: Lines,
    stderr: Lines,
}

impl Gateway {
    /// Short for `Setup::policy(policy).start()`.
    pub async fn start(policy: &str) -> Self {
        Setup::policy(policy).start().await
    }

    pub(super) async fn launch(setup: Setup, mut command: Command) -> Self {
        let mut child = command.spawn().unwrap();
        let stdout = Lines::collect(child.stdout.take().unwrap());
        let stderr = Lines::collect(child.stderr.take().unwrap());
        let gateway = Self { setup, pid: child.id().unwrap(), child, stdout, stderr };
        gateway.listener("gateway").await;
        gateway
    }

    /// The address of the listener `gateway`, `admin` or `decide`.
    pub async fn listener(&self, name: &str) -> SocketAddr {
        self.wait_until_logged(name, || self.announced(name).is_some()).await;
        self.announced(name).unwrap()
    }

    fn announced(&self, listener: &str) -> Option<SocketAddr> {
        // Listeners are announced early, and a long log is slow to parse for each request.
        let lines = self.stderr.lines.lock();
        let mut events = lines.iter().filter(|line| line.contains("listening")).map(|line| event(line));
        let event = events.find(|event| event["message"] == "listening" && event["listener"] == listener)?;
        Some(event["address"].as_str().unwrap().parse().unwrap())
    }

    /// The address of the gateway's own listener.
    pub fn address(&self) -> SocketAddr {
        self.announced("gateway").unwrap()
    }

    /// The URL of `path` on the gateway.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address())
    }

    /// A request, which is sent when awaited. The path is sent as it is written.
    pub fn call(&self, method: &str, path: &str) -> Call {
        Call::new(self.address(), method, path)
    }

    pub fn get(&self, path: &str) -> Call {
        self.call("GET", path)
    }

    pub fn post(&self, path: &str) -> Call {
        self.call("POST", path)
    }

    /// A request to the admin listener, with its token.
    pub async fn admin(&self, method: &str, path: &str) -> Call {
        Call::new(self.listener("admin").await, method, path).bearer(ADMIN_TOKEN)
    }

    /// A bare connection to the gateway.
    pub async fn raw(&self) -> Raw {
        Raw::connect(self.address()).await
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// The log so far, as text. It is complete after [`Gateway::stop`].
    pub fn log_text(&self) -> String {
        self.stderr.text()
    }

    /// The log's events so far.
    pub fn log(&self) -> Vec<Value> {
        self.stderr.lines.lock().iter().map(|line| event(line)).collect()
    }

    /// Waits for a log line that contains `part`, and gives the first.
    pub async fn wait_for_log(&self, part: &str) -> Value {
        let find =
            || self.stderr.lines.lock().iter().find(|line| line.contains(part)).map(|line| event(line));
        self.wait_until_logged(part, || find().is_some()).await;
        find().unwrap()
    }

    async fn wait_until_logged(&self, what: &str, is_logged: impl Fn() -> bool) {
        let what = format!("{what:?} in the log");
        eventually(&what, async || is_logged() || self.stderr.reader.is_finished()).await;
        assert!(is_logged(), "the program ended without {what}");
    }

    /// Replaces `pegel.toml` and reloads it. Fails if the policy is not taken.
    pub async fn reload(&self, policy: &str) {
        self.try_reload(policy).await.unwrap();
    }

    /// Replaces `pegel.toml` and reloads it. An error is the log's event that says why it was not taken.
    pub async fn try_reload(&self, policy: &str) -> Result<(), String> {
        let outcomes = || {
            let mut events = self.log();
            events.retain(|e| e["message"] == "policy reloaded" || e["message"] == "policy not reloaded");
            events
        };
        self.write("pegel.toml", policy);
        // The first outcome may be that of a reload which the file watcher began before this write.
        for _ in 0..2 {
            let before = outcomes().len();
            self.signal("HUP").await;
            self.wait_until_logged("a reload", || outcomes().len() > before).await;
        }
        let outcome = outcomes().pop().unwrap();
        if outcome["message"] == "policy reloaded" { Ok(()) } else { Err(outcome.to_string()) }
    }

    /// Sends a signal such as `HUP` or `TERM`.
    pub async fn signal(&self, name: &str) {
        let pid = self.child.id().expect("the program has ended");
        let kill = Command::new("/bin/sh").args(["-c", &format!("kill -{name} {pid}")]).status();
        assert!(kill.await.unwrap().success());
    }

    /// Waits for the program to end, and gives its exit code.
    pub async fn wait(&mut self) -> Option<i32> {
        let status = in_time("the program to end", self.child.wait()).await.unwrap();
        let is_read = || self.stdout.reader.is_finished() && self.stderr.reader.is_finished();
        eventually("the end of the log", async || is_read()).await;
        status.code()
    }

    /// Sends SIGTERM, and fails unless the program ends cleanly.
    pub async fn stop(&mut self) {
        self.signal("TERM").await;
        assert_eq!(self.wait().await, Some(0));
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        self.child.start_kill().unwrap();
        self.wait().await;
    }

    /// Stops the program if it still runs, and starts it again: on a new port, with an empty log.
    pub async fn restart(&mut self) {
        if self.child.id().is_some() {
            self.stop().await;
        }
        *self = self.setup.start().await;
    }

    /// The process's memory that is not backed by a file, in KiB.
    #[cfg(target_os = "linux")]
    pub fn memory_kib(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        line.trim_end_matches("kB").trim().parse().unwrap()
    }
}

impl Deref for Gateway {
    type Target = Setup;

    fn deref(&self) -> &Setup {
        &self.setup
    }
}

/// A failed test shows the end of the log, and a panic in the program fails its test.
impl Drop for Gateway {
    fn drop(&mut self) {
        let lines = self.stderr.lines.lock();
        if thread::panicking() {
            eprintln!(
                "The log of process {}:\n{}",
                self.pid,
                lines[lines.len().saturating_sub(40)..].concat()
            );
        } else {
            assert!(!lines.iter().any(|line| line.contains("panicked at")), "{}", lines.concat());
        }
    }
}

/// A line that is not JSON becomes an event's message.
fn event(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|_| json!({ "message": line.trim_end() }))
}

/// What a pipe has given so far.
struct Lines {
    lines: Arc<Mutex<Vec<String>>>,
    reader: JoinHandle<()>,
}

impl Lines {
    fn collect(pipe: impl AsyncRead + Send + Unpin + 'static) -> Self {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let collected = Arc::clone(&lines);
        let reader = tokio::spawn(async move {
            let mut pipe = BufReader::new(pipe).lines();
            while let Some(line) = pipe.next_line().await.unwrap() {
                collected.lock().push(line + "\n");
            }
        });
        Self { lines, reader }
    }

    fn text(&self) -> String {
        self.lines.lock().concat()
    }
}
