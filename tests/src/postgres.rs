//! A PostgreSQL cluster of the test's own, on loopback. It takes only connections with TLS.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use nix::unistd::{User, chown};

use crate::helper::free_port;
use crate::process::Signal;
use crate::{Background, Folder, Helper, Server, is_root, require, run, wait_for};

pub struct Postgres {
    process: Option<Background>,
    programs: PathBuf,
    /// PostgreSQL refuses to run as root.
    user: Option<User>,
    pub port: u16,
    folder: Folder,
}

impl Postgres {
    /// `None`, and the test is skipped, if it is not installed.
    pub fn start() -> Option<Self> {
        // Debian keeps the server's programs off the `PATH`.
        let debian = fs::read_dir("/usr/lib/postgresql")
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path().join("bin"));
        let programs = debian
            .chain(std::env::split_paths(&std::env::var_os("PATH")?))
            .find(|folder| folder.join("initdb").is_file());
        let programs = require("PostgreSQL", programs.is_some()).then_some(programs)??;
        let mut this = Self::empty(programs);
        let folder = &this.folder;
        let owner = this.user.as_ref().map(|user| user.uid);
        folder.write("password", "swordfish");
        run(&mut this.tool(
            "initdb",
            "-D data -U dialhome -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync",
        ))
        .ok();
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        folder.write("data/server.crt", made.cert.pem());
        let key = folder.write("data/server.key", made.signing_key.serialize_pem());
        fs::set_permissions(&key, fs::Permissions::from_mode(0o600)).unwrap();
        chown(&*key, owner, None).unwrap();
        folder.write(
            "data/pg_hba.conf",
            "hostssl all,replication all 127.0.0.0/8 scram-sha-256\n",
        );
        this.restart();
        Some(this)
    }

    fn empty(programs: PathBuf) -> Self {
        let user = is_root().then(|| User::from_name("nobody").unwrap().unwrap());
        let folder = Folder::new();
        chown(folder.root(), user.as_ref().map(|user| user.uid), None).unwrap();
        Self {
            process: None,
            programs,
            user,
            port: free_port(),
            folder,
        }
    }

    /// Restarts it with `counts.pg_stat_statements`, in a schema that leaves the database empty for a server.
    pub fn count_statements(&mut self) {
        self.sql("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements");
        self.restart();
        self.sql("CREATE SCHEMA counts; CREATE EXTENSION pg_stat_statements SCHEMA counts");
    }

    /// A streaming replica of this one, with the same certificate.
    pub fn standby(&self) -> Self {
        let mut standby = Self::empty(self.programs.clone());
        let args = format!(
            "-D data -R -c fast --no-sync --no-manifest -d {}",
            self.url_for_tools()
        );
        run(&mut standby.tool("pg_basebackup", &args)).ok();
        standby.restart();
        standby
    }

    /// What psql prints.
    #[track_caller]
    pub fn sql(&self, text: &str) -> String {
        self.sql_in_background(text)
            .finish()
            .ok()
            .text()
            .trim()
            .to_owned()
    }

    pub fn sql_in_background(&self, text: &str) -> Background {
        Background::start(
            self.tool("psql", "-XAtq -d")
                .args([&self.url_for_tools(), "-c", text]),
        )
    }

    /// What pg_dump prints with these flags, without the lines that differ from run to run.
    pub fn dump(&self, flags: &str) -> String {
        let args = format!("{flags} -d {}", self.url_for_tools());
        let dump = run(&mut self.tool("pg_dump", &args)).ok().text();
        dump.lines()
            .filter(|line| !line.contains("restrict "))
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// PgBouncer before this one, with its defaults but for `pool_mode`.
    pub fn pgbouncer(&self, pool_mode: &str) -> Helper {
        Helper::start(|folder, port| {
            let users = folder.write("users", r#""dialhome" "swordfish""#);
            let config = format!(
                "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
                 listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = {users}\n\
                 server_tls_sslmode = require\npool_mode = {pool_mode}\n",
                self.port
            );
            let mut command = Command::new("pgbouncer");
            let config = folder.write("pgbouncer.ini", config);
            command.arg(&config);
            if let Some(user) = &self.user {
                for path in [&folder.path(""), &users, &config] {
                    chown(path.as_str(), Some(user.uid), None).unwrap();
                }
                command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
            }
            command
        })
    }

    fn url_for_tools(&self) -> String {
        format!(
            "postgres://dialhome:swordfish@127.0.0.1:{}/postgres?sslmode=require",
            self.port
        )
    }

    fn tool(&self, name: &str, args: &str) -> Command {
        let mut command = Command::new(self.programs.join(name));
        command
            .args(args.split(' '))
            .current_dir(self.folder.root())
            .stdin(Stdio::null());
        command.env("HOME", self.folder.root());
        if let Some(user) = &self.user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }

    pub fn url(&self) -> String {
        self.url_at(&[self.port])
    }

    /// With a host for each of these loopback ports.
    pub fn url_at(&self, ports: &[u16]) -> String {
        let hosts = ports
            .iter()
            .map(|port| format!("127.0.0.1:{port}"))
            .collect::<Vec<_>>()
            .join(",");
        let ca = self.folder.path("data/server.crt");
        format!(
            "postgres://dialhome:swordfish@{hosts}/postgres?sslmode=verify-full&sslrootcert={ca}"
        )
    }

    /// As a crash does. SIGKILL would leave its shared memory behind.
    pub fn kill(&mut self) {
        if let Some(process) = self.process.take() {
            process.signal(Signal::SIGQUIT);
            process.finish();
        }
    }

    pub fn restart(&mut self) {
        self.kill();
        let args = format!(
            "-D data -h 127.0.0.1 -p {} -c ssl=on -c unix_socket_directories= -c lc_messages=C",
            self.port
        );
        let mut process = Background::start(&mut self.tool("postgres", &args));
        wait_for("PostgreSQL is ready", || {
            // Another test's connection may hold the port for a moment.
            if !process.is_running() {
                assert!(process.stderr().contains("in use"), "{}", process.stderr());
                process = Background::start(&mut self.tool("postgres", &args));
            }
            process
                .stderr()
                .contains("is ready to accept")
                .then_some(())
        });
        self.process = Some(process);
    }

    /// A further server, from a copy of the first one's folder.
    pub fn beside(&self, first: &Server) -> Server {
        let server = Server::from_programs(&first.programs).database(&self.url());
        run(Command::new("cp")
            .arg("-a")
            .arg(&first.data_dir)
            .arg(&server.data_dir))
        .ok();
        server
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}
