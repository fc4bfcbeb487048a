//! Redis servers on free loopback ports. `PEGEL_TEST_SERVER` names another program, such as `valkey-server`.

use std::io::Write;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Kills the server once a line arrives. If the input ends instead, as it does with the tests, the folder goes too.
const GUARD: &str = r#""$@" & read -r _; ended=$?; kill -9 $!; wait; [ $ended = 0 ] || rm -r "$PWD""#;

pub struct Server {
    pub port: u16,
    pub folder: PathBuf,
    arguments: Vec<String>,
    guard: Option<Child>,
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn wait_until(what: &str, mut is_met: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_met() {
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

impl Server {
    /// A server that keeps all it has acknowledged when it is killed. `config` is added to its file.
    pub fn start(config: &str) -> Self {
        let keeping = "appendonly yes\nappendfsync no\nsave ''\nrepl-diskless-sync-delay 0";
        Self::with(&format!("{keeping}\n{config}"), &[])
    }

    pub fn sentinel(primary: &Self) -> Self {
        let config = format!(
            "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 1500\n\
             sentinel failover-timeout main 5000",
            primary.port
        );
        Self::with(&config, &["--sentinel"])
    }

    fn with(config: &str, flags: &[&str]) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap().keep());
        std::fs::write(folder.join("conf"), format!("bind 127.0.0.1\nport {port}\n{config}\n")).unwrap();
        let program = std::env::var("PEGEL_TEST_SERVER").unwrap_or_else(|_| "redis-server".into());
        let arguments = [program.as_str(), "./conf"].into_iter().chain(flags.iter().copied()).map(Into::into);
        let mut server = Self { port, folder, arguments: arguments.collect(), guard: None };
        server.revive();
        server
    }

    pub fn revive(&mut self) {
        let mut guard = Command::new("sh");
        guard.args(["-c", GUARD, "guard"]).args(&self.arguments).current_dir(&self.folder);
        self.guard =
            Some(guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        wait_until("the server to start", || self.ask("PING") == "PONG");
    }

    pub fn kill(&mut self) {
        let mut guard = self.guard.take().unwrap();
        writeln!(guard.stdin.as_ref().unwrap()).unwrap();
        guard.wait().unwrap();
    }

    /// Stops the process where it is, until the result is called.
    pub fn freeze(&self) -> impl FnOnce() + use<> {
        let process = self.info("process_id");
        let signal = move |name| {
            let status = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &process]).status();
            assert!(status.unwrap().success());
        };
        signal("STOP");
        move || signal("CONT")
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// What `redis-cli` prints for these words.
    pub fn ask(&self, words: &str) -> String {
        let output =
            Command::new("redis-cli").args(["-p", &self.port.to_string()]).args(words.split(' ')).output();
        String::from_utf8_lossy(&output.expect("redis-cli is missing").stdout).trim().into()
    }

    pub fn info(&self, field: &str) -> String {
        let info = self.ask("INFO all");
        info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap_or_default().into()
    }

    pub fn replica(&self) -> Self {
        let replica = Self::start(&format!("replicaof 127.0.0.1 {}", self.port));
        wait_until("the replica", || replica.info("master_link_status") == "up");
        // The first copy is followed by a pause, before writes are passed on.
        self.ask("SET replicated yes");
        wait_until("replication", || replica.ask("GET replicated") == "yes");
        replica
    }

    /// Three primaries.
    pub fn cluster() -> [Self; 3] {
        let nodes = ["0 5460", "5461 10922", "10923 16383"].map(|slots| {
            let bus = free_port();
            let node = Self::start(&format!("cluster-enabled yes\ncluster-port {bus}"));
            assert_eq!(node.ask(&format!("CLUSTER ADDSLOTSRANGE {slots}")), "OK");
            (node, bus)
        });
        for (index, (node, _)) in nodes.iter().enumerate() {
            node.ask(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            for (other, bus) in &nodes[..index] {
                node.ask(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port));
            }
        }
        wait_until("the Cluster", || {
            nodes.iter().all(|(node, _)| node.ask("CLUSTER INFO").contains("cluster_state:ok"))
        });
        nodes.map(|(node, _)| node)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        match self.guard.take() {
            Some(mut guard) => _ = guard.wait(),
            None => _ = std::fs::remove_dir_all(&self.folder),
        }
    }
}
