//! Runs the binary under test, in a folder of its own.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

const PASSWORD: &str = "password for tests";

pub struct Sandbox(TempDir);

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path().join(name), content).unwrap();
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_icewright"));
        command.args(arguments).current_dir(self.path()).env("ICEWRIGHT_ADMIN_PASSWORD", PASSWORD);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Finished {
        let output = self.command(arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Finished { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

pub struct Server {
    process: Child,
    port: u16,
    /// What it printed up to the psql command.
    pub greeting: String,
}

impl Server {
    pub fn start(command: &mut Command) -> Self {
        let mut server =
            Self { process: command.stdout(Stdio::piped()).spawn().unwrap(), port: 0, greeting: String::new() };
        let mut stdout = BufReader::new(server.process.stdout.as_mut().unwrap());
        while !server.greeting.contains("psql -h") {
            assert_ne!(stdout.read_line(&mut server.greeting).unwrap(), 0, "it ended after: {}", server.greeting);
        }
        server.port = server.greeting.split(" -p ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
        server
    }

    pub async fn connect(&self) -> Client {
        self.login(PASSWORD).await.unwrap()
    }

    pub async fn login(&self, password: &str) -> Result<Client, tokio_postgres::Error> {
        let mut config = tokio_postgres::Config::new();
        let (client, connection) =
            config.host("127.0.0.1").port(self.port).user("admin").password(password).connect(NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
