//! A throwaway PostgreSQL on a private socket, which ends with its test.

use std::fs::{self, File};
use std::os::unix::{fs::chown, process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, geteuid, kill_process};

use crate::server::eventually;
use crate::support::{Project, Ran};

pub struct Cluster {
    folder: tempfile::TempDir,
    /// PostgreSQL will not run as root, so root runs it as `postgres`.
    owner: Option<(u32, u32)>,
    server: Option<Child>,
    pub port: u16,
}

impl Cluster {
    pub fn new() -> Self {
        let mut cluster = Self::stopped();
        cluster.start("");
        cluster
    }

    pub fn stopped() -> Self {
        let id =
            |flag| Ran::from(Command::new("id").args([flag, "postgres"]).output().unwrap()).exits(0).stdout;
        let owner =
            geteuid().is_root().then(|| ["-u", "-g"].map(|flag| id(flag).trim().parse().unwrap()).into());
        // A socket's path must be short, and `postgres` must be able to reach it.
        let cluster = Self { folder: tempfile::tempdir_in("/tmp").unwrap(), owner, server: None, port: 5432 };
        chown(cluster.path(), owner.map(|owner| owner.0), None).unwrap();
        let options =
            "-D data -U postgres -E UTF8 --locale C --no-sync --auth-local trust --auth-host scram-sha-256";
        cluster.run("chmod", "700 .");
        cluster.run("initdb", options);
        cluster
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// `settings` are NAME=VALUE, between spaces. No test cuts the power, so none needs `fsync`.
    pub fn start(&mut self, settings: &str) {
        let (folder, port) = (self.path().display(), self.port);
        let settings =
            format!("listen_addresses= unix_socket_directories={folder} port={port} fsync=off {settings}");
        let mut command = self.command("postgres");
        command.args(["-D", "data"]).args(settings.split_whitespace().flat_map(|setting| ["-c", setting]));
        command.stderr(File::options().create(true).append(true).open(self.log()).unwrap());
        #[cfg(target_os = "linux")]
        // SAFETY: it makes one system call, and allocates nothing.
        unsafe {
            command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::QUIT))?));
        }
        let mut server = command.spawn().unwrap();
        eventually(|| {
            assert!(server.try_wait().unwrap().is_none(), "{}", fs::read_to_string(self.log()).unwrap());
            self.try_sql("SELECT 1").status == 0
        });
        self.server = Some(server);
    }

    /// Stops the server without a checkpoint, so that it has to recover.
    pub fn crash(&mut self) {
        if let Some(mut server) = self.server.take() {
            kill_process(Pid::from_child(&server), Signal::QUIT).unwrap();
            server.wait().unwrap();
        }
    }

    pub fn url(&self, schema: &str) -> String {
        self.url_through(self.path(), schema)
    }

    pub fn url_through(&self, sockets: &Path, schema: &str) -> String {
        format!(
            "postgres:///postgres?user=postgres&host={}&port={}&schema={schema}",
            sockets.display(),
            self.port
        )
    }

    /// A machine of its own, whose commands use the ledger at `url`.
    pub fn machine(url: &str) -> Project {
        let mut project = Project::empty();
        let home = project.path().join("home").display().to_string();
        project.env.extend([
            ("JOBLEDGER", url.to_owned()),
            ("XDG_STATE_HOME", format!("{home}/state")),
            ("HOME", home),
        ]);
        project
    }

    /// A machine that has made the ledger in `schema`.
    pub fn project(&self, schema: &str) -> Project {
        let project = Self::machine(&self.url(schema));
        project.ok("init");
        project
    }

    #[track_caller]
    pub fn sql(&self, query: &str) -> String {
        self.try_sql(query).exits(0).stdout.trim().to_owned()
    }

    /// Runs a program in the cluster's folder, as its owner.
    #[track_caller]
    pub fn run(&self, program: &str, arguments: &str) {
        Ran::from(self.command(program).args(arguments.split(' ')).output().unwrap()).exits(0);
    }

    fn try_sql(&self, query: &str) -> Ran {
        let mut psql = self.command("psql");
        psql.args(["-XAtq", "-U", "postgres", "-p", &self.port.to_string(), "-c", query, "-h"])
            .arg(self.path());
        psql.env("PGCLIENTENCODING", "UTF8").output().unwrap().into()
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        if let Some((user, group)) = self.owner {
            command.uid(user).gid(group);
        }
        command.current_dir(self.path());
        command
    }

    fn log(&self) -> PathBuf {
        self.path().join("server.log")
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.crash();
    }
}
