//! The folder, environment and clock in which the program runs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::{env, fs};

use pegel_core::{Span, Timestamp};
use tempfile::TempDir;
use tokio::process::Command;

use super::{Gateway, Upstream, Value, assert_contains, in_time, parse_json};

/// Where the clock stands at first: a Tuesday, at the start of a minute.
pub const START: &str = "2027-03-02T10:10:00Z";
/// [`START`] as Unix time.
pub const START_UNIX: u64 = 1_803_982_200;
/// What `${SESSION_SECRET}` is in a policy.
pub const SESSION_SECRET: &str = "a-secret-for-tests-0123456789-abcdefghij";
/// The token of the admin listener.
pub const ADMIN_TOKEN: &str = "an-admin-token-for-tests-0123456789-abcd";

const CLOCK_FILE: &str = "clock";
const POLICY_FILE: &str = "pegel.toml";

/// The root of the repository.
pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Everything around the program. Clones share the folder, the clock and the upstream.
#[derive(Clone)]
pub struct Setup {
    /// Gets all requests, unless the policy has `[upstreams]`. There it is `${UPSTREAM}`.
    pub upstream: Upstream,
    folder: Arc<TempDir>,
    env: BTreeMap<String, String>,
    serve_args: Vec<String>,
    has_real_clock: bool,
    ulimit: Option<String>,
}

impl Setup {
    /// A folder with no policy.
    pub fn empty() -> Self {
        let upstream = Upstream::start();
        let env = [
            ("PEGEL_LOG_FORMAT", "json"),
            ("PEGEL_LISTEN", "127.0.0.1:0"),
            ("PEGEL_ADMIN_LISTEN", "127.0.0.1:0"),
            ("PEGEL_ADMIN_TOKEN", ADMIN_TOKEN),
            ("PEGEL_WORKERS", "2"),
            ("SESSION_SECRET", SESSION_SECRET),
            ("UPSTREAM", &upstream.url()),
        ];
        let env = env.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let folder = Arc::new(TempDir::with_prefix("pegel").unwrap());
        Self { upstream, folder, env, serve_args: Vec::new(), has_real_clock: false, ulimit: None }.at(START)
    }

    /// A folder with this text as `pegel.toml`. No text stands for no limits.
    pub fn policy(text: &str) -> Self {
        Self::empty().file(POLICY_FILE, if text.trim().is_empty() { "# No limits." } else { text })
    }

    /// A folder with `buckets`, `plans` or `layers` of `examples/contracts`, and the key files there.
    pub fn contract(name: &str) -> Self {
        let example = |file: &str| fs::read_to_string(repository().join("examples/contracts").join(file));
        Self::policy(&example(&format!("{name}.toml")).unwrap())
            .file("keys.csv", example("keys.csv").unwrap())
            .file("layers-keys.csv", example("layers-keys.csv").unwrap())
    }

    /// Adds or replaces a file.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.write(name, content);
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.insert(name.to_owned(), value.to_string());
        self
    }

    /// Takes away one of the environment variables that [`Setup::empty`] sets.
    pub fn without_env(mut self, name: &str) -> Self {
        self.env.remove(name);
        self
    }

    /// Adds arguments to `pegel serve`.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.serve_args.extend(args.iter().map(ToString::to_string));
        self
    }

    /// Starts the clock at an RFC 3339 time.
    pub fn at(self, time: &str) -> Self {
        self.set_time(time);
        self
    }

    /// Lets the program read the system's clock.
    pub fn real_clock(self) -> Self {
        Self { has_real_clock: true, ..self }
    }

    /// Runs the program under the shell's `ulimit` with these options, such as `-n 64`.
    pub fn ulimit(self, options: &str) -> Self {
        Self { ulimit: Some(options.to_owned()), ..self }
    }

    /// The path of a file in the folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The text of a file in the folder.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("cannot read {name}: {error}"))
    }

    /// Replaces a file in one step, so that the program never sees half of it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let (draft, path) = (self.path(&format!("draft-{}", fastrand::u64(..))), self.path(name));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        fs::rename(draft, path).unwrap();
    }

    /// What the clock says.
    pub fn now(&self) -> Timestamp {
        self.read(CLOCK_FILE).parse().unwrap()
    }

    /// Sets the clock to an RFC 3339 time.
    pub fn set_time(&self, time: &str) {
        self.write(CLOCK_FILE, time.parse::<Timestamp>().unwrap().to_string());
    }

    /// Moves the clock on by a duration such as `"59s"` or `"1h30m"`.
    pub fn advance(&self, span: &str) {
        self.set_time(&(self.now() + span.parse::<Span>().unwrap()).to_string());
    }

    /// Runs `pegel serve`, and waits until it listens. A second call starts a second node.
    pub async fn start(&self) -> Gateway {
        Gateway::launch(self.clone(), self.serve_command()).await
    }

    /// The same for another command that listens, such as `demo`.
    pub async fn start_command(&self, args: &[&str]) -> Gateway {
        Gateway::launch(self.clone(), self.command(args)).await
    }

    /// Runs a `pegel serve` that is expected to end by itself.
    pub async fn fail_to_start(&self) -> Output {
        Output::of(self.serve_command()).await
    }

    /// Runs a command to its end.
    pub async fn run(&self, args: &[&str]) -> Output {
        Output::of(self.command(args)).await
    }

    /// The program with these arguments, in the folder and with only the test's environment.
    pub fn command(&self, args: &[&str]) -> Command {
        let program = env!("CARGO_BIN_EXE_pegel");
        let mut command = Command::new(if self.ulimit.is_some() { "/bin/sh" } else { program });
        if let Some(options) = &self.ulimit {
            // Without the signal, a write past `ulimit -f` fails as it does on a full disk.
            command.args(["-c", &format!("trap '' XFSZ; ulimit {options}; exec \"$0\" \"$@\""), program]);
        }
        command.args(args).current_dir(self.folder.path()).env_clear().envs(&self.env).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn serve_command(&self) -> Command {
        let policy = fs::read_to_string(self.path(POLICY_FILE)).unwrap_or_default();
        let is_left_open = |section: &str, flag: &str| {
            !policy.contains(section) && !self.serve_args.iter().any(|arg| arg == flag)
        };
        let mut command = self.command(&["serve"]);
        if !self.has_real_clock {
            command.args(["--clock-file", CLOCK_FILE]);
        }
        if is_left_open("[upstreams", "--upstream") {
            command.args(["--upstream", &self.upstream.url()]);
        }
        if let Ok(url) = env::var("PEGEL_TEST_STORE")
            && is_left_open("[store]", "--store")
            && !policy.contains("store.url")
        {
            let name = self.folder.path().file_name().unwrap().to_str().unwrap();
            command.args(["--store", &url.replace("{test}", name)]);
        }
        command.args(&self.serve_args);
        command
    }
}

/// How a command ended.
#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Runs `command` to its end.
    pub async fn of(mut command: Command) -> Self {
        let output = in_time("the command to end", command.output()).await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// Fails unless the command exited with `code`.
    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    /// Fails unless standard error has `part`.
    #[track_caller]
    pub fn expect_error(self, part: &str) -> Self {
        assert_contains(&self.stderr, part);
        self
    }

    /// Standard output as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        parse_json(self.stdout.as_bytes())
    }
}
